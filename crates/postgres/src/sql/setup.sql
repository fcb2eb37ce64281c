-- Prepares this database for seawall's follower. Run it as the owner of the tables, and again
-- whenever the rules gain a table or a column. It takes effect whole or not at all.
--
-- It leaves two steps to you:
--   ALTER SYSTEM SET wal_level = logical;   and then restart the server
--   ALTER ROLE ... REPLICATION;             for the role that the follower connects as
DO ${quote}$
DECLARE
  publication CONSTANT name := {publication};
  sends_generated CONSTANT boolean := current_setting('server_version_num')::int >= 180000;
  followed record;
  needed text;
  part regclass;
BEGIN
  -- The service's queries would queue behind a lock that this is waiting for.
  SET LOCAL lock_timeout = '5s';

  IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = publication) THEN
    EXECUTE format('CREATE PUBLICATION %I WITH (publish_via_partition_root = true%s)', publication,
      CASE WHEN sends_generated THEN ', publish_generated_columns = stored' END);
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

    -- The log must have the old values of those columns. Where the primary key or the chosen index
    -- covers them, nothing changes. Otherwise whole old rows are logged, which can double the log.
    FOR part IN SELECT c.oid FROM pg_class c, LATERAL (SELECT
        {identity}
      ) AS logged (columns)
      WHERE c.oid IN (SELECT followed.root UNION SELECT relid FROM pg_partition_tree(followed.root))
        AND (cardinality(logged.columns) = 0 OR NOT logged.columns @> followed.columns)
    LOOP
      EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', part);
    END LOOP;

    IF NOT EXISTS (SELECT FROM pg_publication_tables WHERE pubname = publication
      AND format('%I.%I', schemaname, tablename)::regclass = followed.root)
    THEN
      EXECUTE format('ALTER PUBLICATION %I ADD TABLE ONLY %s', publication, followed.root);
    END IF;

    -- Whole old rows do not go with a publication's column list, or with a generated column that is
    -- not published. Planning a DELETE fails just as the service's own writes would, and undoes all this.
    FOR part IN SELECT followed.root UNION SELECT relid FROM pg_partition_tree(followed.root) LOOP
      EXECUTE format('EXPLAIN DELETE FROM ONLY %s', part);
    END LOOP;
  END LOOP;
END
${quote}$;
