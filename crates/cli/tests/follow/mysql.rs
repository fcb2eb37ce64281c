//! What is particular to MySQL and MariaDB. `MYSQL_SERVER` says which of them these run on.

mod clears;
mod rows;
mod setup;
mod visibility;
