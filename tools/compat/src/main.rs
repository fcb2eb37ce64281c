//! The two checks of `cargo xtask compat`, which builds their inputs.

mod api;
mod cases;
mod instance;
mod rolling;
mod side_by_side;

use clap::Parser;

/// Holds the current code against the released commit. Run it with `cargo xtask compat`.
#[derive(Parser)]
enum Check {
    /// Check that everything in the listing of the released API is still there
    Api(api::Api),
    /// Run a released instance beside a current one, on one Redis
    SideBySide(side_by_side::SideBySide),
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let outcome = match Check::parse() {
        Check::Api(api) => api.run(),
        Check::SideBySide(side_by_side) => side_by_side.run().await,
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return std::process::ExitCode::FAILURE;
    }
    std::process::ExitCode::SUCCESS
}
