//! Batches and tags, on a single server and on a cluster.

/// Makes two tests of each function: `name::single` and `name::cluster`.
macro_rules! on_single_and_cluster {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            seawall_tests::on_every_topology!(@test $name, single, Single);
            seawall_tests::on_every_topology!(@test $name, cluster, Cluster);
        }
    )+};
}

mod results;
mod round_trips;
mod sharing;
mod tag_log;
mod tag_races;
mod tagged;
mod tags;
mod window;
mod wires;
