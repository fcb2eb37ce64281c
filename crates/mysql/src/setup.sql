-- Prepares a database for seawall's follower. Run it in the database that the follower's URL names.
--
-- It leaves two steps to you. The server needs these settings:
--   log_bin, binlog_format = ROW, binlog_row_image = FULL
--   gtid_mode = ON and enforce_gtid_consistency = ON, except on MariaDB
--   a binary log that is kept for longer than a follower may be down
-- The follower's user needs these grants. None lets it query your tables, but the log has their rows.
--   GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO follower;
--   GRANT REFERENCES ON shop.* TO follower;   for each database with a rule's table, or a parent of one
--   GRANT SELECT, INSERT, UPDATE, DELETE ON seawall_followers TO follower;
CREATE TABLE IF NOT EXISTS seawall_followers (
  slot varchar(64) CHARACTER SET ascii COLLATE ascii_bin PRIMARY KEY,
  -- The latest heartbeat: its time in microseconds, its content, and the GTIDs that were logged before it.
  beat_at bigint,
  heartbeat blob,
  logged mediumblob,
  -- The GTIDs that the next stream leaves out, and the heartbeat that came after them.
  position mediumblob,
  acknowledged_at bigint,
  acknowledged blob,
  format int
) ENGINE = InnoDB;
