//! `cargo xtask structure`: three rules that keep a type, and a module, readable on its own.
//!
//! - In every crate, a type has its inherent `impl` blocks in one file.
//! - In the library's crates, modules that have the same parent do not import each other in a cycle.
//! - In `seawall`, only `backend.rs` imports `seawall-l2-redis`.
//!
//! The check reads the source without expanding macros, so it does not see an `impl` block that a
//! macro writes, or a method call that needs no import.

mod backend;
mod cycles;
mod impls;
mod module;
#[cfg(test)]
mod tests;
mod tree;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use self::tree::Tree;
use crate::bench;
use crate::run::{packages, workspace};

pub(crate) fn check() -> Result<()> {
    let bench = workspace().join(bench::MANIFEST).with_file_name("");
    let read = |file: &Path| fs::read_to_string(workspace().join(file)).ok();
    let mut problems = Vec::new();
    for package in [packages(workspace())?, packages(&bench)?].concat() {
        for target in package["targets"].as_array().context("a package has no targets")? {
            let tree = Tree::parse(root_file(target)?, &read)?;
            problems.extend(impls::spread_over_files(&tree));
            if is_library(target) {
                problems.extend(cycles::among_siblings(&tree));
            }
            if is_library(target) && package["name"] == "seawall" {
                problems.extend(backend::other_importers(&tree));
            }
        }
    }
    ensure!(problems.is_empty(), "the structure check failed\n\n{}", problems.join("\n\n"));
    Ok(())
}

/// The packages under `crates/` that have a library.
pub(crate) fn library_packages() -> Result<Vec<String>> {
    let has_library = |package: &&Value| {
        package["targets"].as_array().is_some_and(|targets| targets.iter().any(is_library))
    };
    let name = |package: &Value| package["name"].as_str().map(str::to_owned);
    Ok(packages(workspace())?.iter().filter(has_library).filter_map(name).collect())
}

fn is_library(target: &Value) -> bool {
    target["kind"][0] == "lib" && root_file(target).is_ok_and(|file| file.starts_with("crates"))
}

/// A target's `lib.rs` or `main.rs`, from the root of the checkout.
fn root_file(target: &Value) -> Result<&Path> {
    let file = Path::new(target["src_path"].as_str().context("a target has no source file")?);
    Ok(file.strip_prefix(workspace()).unwrap_or(file))
}
