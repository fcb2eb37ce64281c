-- Prepares this database for seawall's follower. Run it as the owner of the tables, and again
-- whenever the rules gain a table or a column. It takes effect whole or not at all.
--
-- It leaves three steps to you:
--   ALTER SYSTEM SET wal_level = logical;   and then restart the server
--   ALTER SYSTEM SET max_slot_wal_keep_size = '10GB';   or what the disk can spare
--   ALTER ROLE ... REPLICATION;             for the role that the follower connects as
DO ${quote}$
DECLARE
  publication CONSTANT name := {publication};
  sends_generated CONSTANT boolean := current_setting('server_version_num')::int >= 180000;
  followed record;
  needed text;
  part record;
  unique_index name;
BEGIN
  -- The service's queries would queue behind a lock that this is waiting for.
  SET LOCAL lock_timeout = '5s';

  IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = publication) THEN
    EXECUTE format('CREATE PUBLICATION %I WITH (publish_via_partition_root = true%s)', publication,
      CASE WHEN sends_generated THEN ', publish_generated_columns = stored' END);
  ELSIF EXISTS (SELECT FROM pg_publication p WHERE pubname = publication AND to_jsonb(p) ->> 'pubgencols' = 'n') THEN
    -- It is from before an upgrade. Without this, a table with whole old rows and a generated column
    -- refuses every UPDATE.
    EXECUTE format('ALTER PUBLICATION %I SET (publish_generated_columns = stored)', publication);
  END IF;

  -- Each table, with the columns that its keys and tags are made of.
  FOR followed IN SELECT * FROM (VALUES
    {rows}
  ) AS rules (root, columns) LOOP
    FOREACH needed IN ARRAY followed.columns LOOP
      IF NOT EXISTS (SELECT FROM pg_attribute
        WHERE attrelid = followed.root AND attname = needed AND attnum > 0)
      THEN
        RAISE EXCEPTION 'the table % has no column %', followed.root, needed;
      END IF;
    END LOOP;

    -- The log must have the old values of those columns. Where the replica identity covers them, nothing
    -- changes. Next best is a unique index that covers both them and that identity, which other subscribers
    -- may need. Otherwise whole old rows are logged, which can double the log.
    FOR part IN SELECT c.oid::regclass AS name, logged.columns FROM pg_class c, LATERAL (SELECT
        {identity}
      ) AS logged (columns)
      WHERE c.oid IN (SELECT followed.root UNION SELECT relid FROM pg_partition_tree(followed.root))
        AND (cardinality(logged.columns) = 0 OR NOT logged.columns @> followed.columns)
    LOOP
      SELECT min(index.relname) INTO unique_index
        FROM pg_index i JOIN pg_class index ON index.oid = i.indexrelid,
          LATERAL (SELECT array_agg(attname::text), bool_and(attnotnull) FROM pg_attribute
            WHERE attrelid = i.indrelid AND attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
          ) AS covered (columns, are_not_null)
        WHERE i.indrelid = part.name AND i.indisunique AND i.indisvalid AND i.indimmediate
          AND i.indpred IS NULL AND i.indexprs IS NULL AND covered.are_not_null
          AND covered.columns @> (followed.columns || part.columns)
          -- New partitions would not inherit it.
          AND NOT EXISTS (SELECT FROM pg_partition_tree(followed.root));
      EXECUTE format('ALTER TABLE %s REPLICA IDENTITY %s', part.name,
        coalesce('USING INDEX ' || quote_ident(unique_index), 'FULL'));
    END LOOP;

    -- A new partition does not inherit REPLICA IDENTITY FULL. The log would lack its old values, and without
    -- a primary key it would refuse UPDATE and DELETE. This trigger sets it, in the partition's own DDL.
    IF EXISTS (SELECT FROM pg_class WHERE oid = followed.root AND relkind = 'p' AND relreplident = 'f')
      AND NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'seawall_partitions')
    THEN
      BEGIN
        CREATE SCHEMA IF NOT EXISTS seawall;
        CREATE OR REPLACE FUNCTION seawall.log_new_partitions() RETURNS event_trigger
        LANGUAGE plpgsql SET search_path = pg_catalog AS $function$
        DECLARE
          partition regclass;
        BEGIN
          FOR partition IN SELECT c.oid
            FROM pg_event_trigger_ddl_commands() AS ddl
              JOIN pg_class touched ON touched.oid = ddl.objid AND ddl.classid = 'pg_class'::regclass
              JOIN pg_class root ON root.oid = pg_partition_root(touched.oid) AND root.relreplident = 'f'
              JOIN pg_class c ON c.relispartition AND c.relkind IN ('r', 'p') AND c.relreplident = 'd'
                AND pg_partition_root(c.oid) = root.oid AND pg_has_role(c.relowner, 'USAGE')
            WHERE EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = root.oid)
          LOOP
            EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', partition);
          END LOOP;
        END
        $function$;
        CREATE EVENT TRIGGER seawall_partitions ON ddl_command_end
          WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE') EXECUTE FUNCTION seawall.log_new_partitions();
      EXCEPTION WHEN insufficient_privilege THEN
        RAISE WARNING 'Give each new partition of % REPLICA IDENTITY FULL, or run this again as a superuser',
          followed.root;
      END;
    END IF;

    IF NOT EXISTS (SELECT FROM pg_publication_tables WHERE pubname = publication
      AND format('%I.%I', schemaname, tablename)::regclass = followed.root)
    THEN
      EXECUTE format('ALTER PUBLICATION %I ADD TABLE ONLY %s', publication, followed.root);
    END IF;

    -- Whole old rows do not go with a publication's column list, or with a generated column that is
    -- not published. Planning a DELETE fails just as the service's own writes would, and undoes all this.
    FOR part IN SELECT followed.root AS name UNION SELECT relid FROM pg_partition_tree(followed.root) LOOP
      EXECUTE format('EXPLAIN DELETE FROM ONLY %s', part.name);
    END LOOP;
  END LOOP;
END
${quote}$;
