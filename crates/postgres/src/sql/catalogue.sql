-- It reads the catalogue's own tables, because its views and functions wait for a migration's locks.
SELECT json_build_object(
  'publication', (SELECT json_build_object(
      'version', p.oid || ' ' || p.xmin::text,
      'has_all_changes', p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate,
      'via_root', p.pubviaroot,
      'sends_generated', (to_jsonb(p) ->> 'pubgencols' = 's') IS TRUE,
      'mends_partitions', EXISTS (SELECT FROM pg_event_trigger
        WHERE evtname = 'seawall_partitions' AND evtenabled <> 'D'))
    WHERE p.oid IS NOT NULL),
  'tables', (SELECT json_agg(json_build_object(
      'schema', wanted.schema,
      'name', wanted.name,
      'similar', (SELECT min(relnamespace::regnamespace || '.' || relname) FROM pg_class
        WHERE t.oid IS NULL AND relkind IN ('r', 'p') AND lower(relname) = lower(wanted.name)),
      'found', (SELECT json_build_object(
          'id', t.oid::int8,
          'labels', (WITH RECURSIVE used (oid) AS (
              SELECT atttypid FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0
              UNION SELECT inside FROM used JOIN pg_type y ON y.oid = used.oid, LATERAL (
                SELECT y.typbasetype UNION ALL SELECT y.typelem
                UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = y.typrelid) AS parts (inside))
            SELECT string_agg(e.oid || ' ' || e.enumlabel, ' ' ORDER BY e.oid)
              FROM used JOIN pg_enum e ON e.enumtypid = used.oid),
          'is_partitioned', t.relkind = 'p',
          'is_partition', t.relispartition,
          -- From PostgreSQL 19 on, a table's row may be there to exclude it.
          'published_by', CASE WHEN (to_jsonb(r) ->> 'prexcept')::boolean IS NOT TRUE
            THEN coalesce(r.oid, {schema_entry}, CASE WHEN p.puballtables THEN p.oid END)::int8 END,
          'is_filtered', coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL,
          'columns', (SELECT coalesce(json_agg(json_build_object(
                'name', a.attname,
                'version', concat_ws(' ', a.attnum, a.atttypid, a.atttypmod),
                'is_generated', a.attgenerated <> '',
                'is_virtual', a.attgenerated = 'v',
                'is_nullable', NOT a.attnotnull,
                'loose_collation', (SELECT collname FROM pg_collation
                  WHERE oid = a.attcollation AND NOT collisdeterministic),
                'base_type', CASE WHEN a.attname = ANY ({columns}) THEN (WITH RECURSIVE types AS (
                    SELECT typname, typtype, typbasetype FROM pg_type WHERE oid = a.atttypid
                    UNION SELECT base.typname, base.typtype, base.typbasetype
                      FROM types JOIN pg_type base ON base.oid = types.typbasetype)
                  SELECT CASE typtype WHEN 'e' THEN 'enum' ELSE typname::text END
                    FROM types WHERE typbasetype = 0) ELSE '' END
              ) ORDER BY a.attnum), '[]')
            FROM pg_attribute a WHERE a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped),
          'parts', (WITH RECURSIVE tree (oid) AS (
              SELECT t.oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
                WHERE NOT inhdetachpending)
            SELECT json_agg(json_build_object(
                'name', c.oid::regclass,
                'version', c.oid || ' ' || c.relfilenode,
                'is_logged', c.relkind IN ('r', 'p') AND c.relpersistence = 'p',
                'logs_whole_rows', c.relreplident = 'f',
                'identity', {identity}
              ) ORDER BY c.oid)
              FROM tree JOIN pg_class c USING (oid)))
        WHERE t.oid IS NOT NULL)))
    FROM (VALUES {rows}) AS wanted (schema, name)
      LEFT JOIN pg_namespace n ON n.nspname = wanted.schema::name
      LEFT JOIN pg_class t ON t.relnamespace = n.oid AND t.relname = wanted.name::name
      LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = t.oid))
FROM (SELECT) AS always LEFT JOIN pg_publication p ON p.pubname = {publication}
