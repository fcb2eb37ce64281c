#!lua flags=no-writes
-- Redis runs this script during a write pause, and fails it if it writes.
