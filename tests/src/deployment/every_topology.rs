//! Running one test on every topology.

/// Makes three tests of one body: `name::single`, `name::sentinel` and `name::cluster`. Each gets
/// a [`Deployment`] of its own, on a runtime with two worker threads.
///
/// ```
/// use seawall_tests::{Deployment, on_every_topology};
///
/// async fn starts_empty(deployment: Deployment) {
///     assert!(deployment.keys("*").await.is_empty());
/// }
/// on_every_topology!(starts_empty);
///
/// // The function may also stand inside, where rustfmt does not reach.
/// on_every_topology! {
///     async fn has_a_primary(deployment: Deployment) {
///         assert!(!deployment.primaries().await.is_empty());
///     }
/// }
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! on_every_topology {
    ($($(#[$meta:meta])* async fn $name:ident($deployment:ident: $type:ty) $body:block)+) => {$(
        $(#[$meta])*
        async fn $name($deployment: $type) $body
        $crate::on_every_topology!($name);
    )+};
    ($($(#[$meta:meta])* async fn $name:ident($deployment:ident) $body:block)+) => {
        $crate::on_every_topology! {
            $($(#[$meta])* async fn $name($deployment: $crate::Deployment) $body)+
        }
    };
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            $crate::on_every_topology!(@test $name, single, Single);
            $crate::on_every_topology!(@test $name, sentinel, Sentinel);
            $crate::on_every_topology!(@test $name, cluster, Cluster);
        }
    )+};
    (@test $name:ident, $test:ident, $topology:ident) => {
        #[::tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $test() {
            super::$name($crate::Deployment::start($crate::Topology::$topology).await).await;
        }
    };
}
