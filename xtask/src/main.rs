//! The project's tasks, run with `cargo xtask`. Each has a file of its own and a line in [`Task`].

mod bench;
mod ci;
mod compat;
mod dashboards;
mod drill;
mod follow;
mod install;
mod mysql;
mod nats;
mod package;
mod postgres;
mod released;
mod run;
mod server;
mod sim;
mod soak;
mod structure;
mod test;

use std::process::ExitCode;

use clap::Parser;

/// The project's tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every test, doc tests included, with all features, against a real server
    Test(test::Test),
    /// Check structure, formatting, lints, documentation and dependencies
    Ci(server::ServerChoice),
    /// Check that no type is spread over files, and the imports of the library
    Structure,
    /// Run the latest release beside the current code, and upgrade a fleet from it
    Compat(compat::Compat),
    /// Install and run the crates outside the checkout: by git URL (the last commit), and from the packages
    Package,
    /// Check the promises in a deterministic simulation, in a release build
    Sim(sim::Sim),
    /// Check the promises under random operations and faults
    Soak(soak::Soak),
    /// Measure the load on a database while its cache is attacked or fails
    Drill(drill::Drill),
    /// Soak or measure a database's follower, in a release build
    Follow(follow::Follow),
    /// Check the dashboard and the alert rules in ops/ against a real Prometheus
    Dashboards(dashboards::Dashboards),
    /// Measure seawall beside its peers, in a release build, and print the results as Markdown
    Bench(bench::Bench),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Test(test) => test.run(),
        Task::Ci(server) => ci::run_checks(&server),
        Task::Compat(compat) => compat.run(),
        Task::Structure => structure::check(),
        Task::Package => package::run_as_a_user(),
        Task::Sim(sim) => sim.run(),
        Task::Soak(soak) => soak.run(),
        Task::Drill(drill) => drill.run(),
        Task::Follow(follow) => follow.run(),
        Task::Dashboards(dashboards) => dashboards.run(),
        Task::Bench(bench) => bench.run(),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
