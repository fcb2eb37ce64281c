//! The public API as lines of text, one for each item, trait implementation and feature.
//!
//! A line names types by their public paths and leaves out parameter names, so moving an item
//! between private modules changes no line. Every released line must still be there. A signature
//! that is rewritten fails the check even if it accepts all that the old one did, unless it is
//! in [`WIDENED`].

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use public_api::PublicItem;

const HEADING: &str = "# The released API. `cargo xtask compat --record` writes this file.";

/// Marks the lines that exist only with a feature, so that putting an item behind one is seen.
const OPTIONAL: &str = "[feature] ";

/// Auto traits that rustdoc lists, but that a program on stable Rust cannot name.
const UNSTABLE_TRAITS: [&str; 2] = ["core::marker::Freeze", "core::marker::UnsafeUnpin"];

/// A part of a released line, and what may stand in its place because it accepts all that it did.
const WIDENED: [(&str, &str); 3] = [
    ("V: seawall::Value", "V: core::marker::Send + core::marker::Sync + 'static"),
    ("impl seawall::Key for [u8]", "impl<K: seawall::Key> seawall::Key for [K]"),
    (
        "impl seawall::Key for alloc::vec::Vec<u8>",
        "impl<K: seawall::Key> seawall::Key for alloc::vec::Vec<K>",
    ),
];

type Lines = BTreeSet<String>;

#[derive(Args)]
pub(crate) struct Api {
    /// The listing of the released API
    #[arg(long)]
    listing: PathBuf,
    /// Write the listing in place of checking it
    #[arg(long)]
    record: bool,
    /// Rustdoc's JSON for the crate with its default features
    #[arg(long)]
    default_features: PathBuf,
    /// Rustdoc's JSON for the crate with all features
    #[arg(long)]
    all_features: PathBuf,
    /// The crate's features
    features: Vec<String>,
}

impl Api {
    pub(crate) fn run(self) -> Result<()> {
        let (default, all) = (items(&self.default_features)?, items(&self.all_features)?);
        let optional = all.difference(&default).map(|line| format!("{OPTIONAL}{line}"));
        let features = self.features.iter().map(|name| format!("feature {name}"));
        let current: Lines = optional.chain(features).chain(default.clone()).collect();
        let path = self.listing.display();
        if self.record {
            let text = format!("{HEADING}\n{}\n", Vec::from_iter(current).join("\n"));
            return fs::write(&self.listing, text).with_context(|| format!("cannot write {path}"));
        }

        let text = fs::read_to_string(&self.listing);
        let text = text.with_context(|| format!("cannot read {path}"))?;
        let released: Lines =
            text.lines().filter(|line| *line != HEADING).map(Into::into).collect();
        let breaks = breaks(&released, &current);
        ensure!(breaks.is_empty(), "the API breaks with {path}:\n  {}", breaks.join("\n  "));
        println!("The API has all {} released lines.", released.len());
        Ok(())
    }
}

fn items(rustdoc_json: &Path) -> Result<Lines> {
    let api = public_api::Builder::from_rustdoc_json(rustdoc_json).omit_blanket_impls(true).build();
    let api = api.with_context(|| {
        format!("cannot read {rustdoc_json:?}; a newer Rust may need a newer `public-api` crate")
    })?;
    let impls: HashMap<_, _> = api
        .items()
        .map(|item| (item.id(), item.to_string()))
        .filter(|(_, text)| text.starts_with("impl"))
        .collect();
    let line = |item: &PublicItem| {
        let block = item.parent_id().and_then(|parent| impls.get(&parent));
        promise(&item.to_string(), block.map(String::as_str))
    };
    Ok(api.items().filter_map(line).collect())
}

/// What a program can depend on in an item, if anything. `block` is the `impl` that holds the item.
fn promise(item: &str, block: Option<&str>) -> Option<String> {
    let is_of_trait = |block: &str| block.contains(" for ");
    match block {
        // The trait fixes the signature.
        Some(block) if is_of_trait(block) && item.contains(" fn ") => None,
        // The block's bounds apply to the item, so they go on the item's line.
        Some(block) => Some(format!("{item} [in {block}]")),
        None if item.starts_with("impl") => {
            let is_negative = item.contains(" !");
            let is_unstable = UNSTABLE_TRAITS.iter().any(|name| item.contains(name));
            (is_of_trait(item) && !is_negative && !is_unstable).then(|| item.to_owned())
        }
        // A private field of a tuple struct is shown as `_`.
        None => Some(item.trim_end_matches("(_)").to_owned()),
    }
}

/// The differences that can stop a program from compiling.
fn breaks(released: &Lines, current: &Lines) -> Vec<String> {
    let still_holds = |line: &String| {
        let without_feature = line.trim_start_matches(OPTIONAL);
        let mut widened = WIDENED.iter().map(|(old, new)| line.replace(old, new));
        current.contains(line)
            || current.contains(without_feature)
            || widened.any(|line| current.contains(&line))
    };
    let lost = released.iter().filter(|line| !still_holds(line));

    // The line of an enum that may grow begins with `#[non_exhaustive]`.
    let exhaustive_enums = released.iter().filter_map(|line| line.strip_prefix("pub enum "));
    let variant_prefixes = Vec::from_iter(
        exhaustive_enums.filter_map(|name| Some(format!("pub {}::", name.split('<').next()?))),
    );
    let new_variants = current.difference(released).filter(|line| {
        let line = line.trim_start_matches(OPTIONAL);
        variant_prefixes.iter().any(|prefix| line.starts_with(prefix))
    });

    let lost = lost.map(|line| format!("gone or changed: {line}"));
    lost.chain(new_variants.map(|line| format!("new in an exhaustive enum: {line}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn breaks_between(released: &[&str], current: &[&str]) -> Vec<String> {
        let lines = |lines: &[&str]| lines.iter().map(ToString::to_string).collect();
        breaks(&lines(released), &lines(current))
    }

    #[test]
    fn a_line_may_be_added_but_not_lost() {
        assert!(breaks_between(&["pub fn a()"], &["pub fn a()", "pub fn b()"]).is_empty());
        assert_eq!(
            breaks_between(&["pub fn a()"], &["pub fn b()"]),
            ["gone or changed: pub fn a()"]
        );
    }

    #[test]
    fn an_item_may_leave_a_feature_but_not_move_behind_one() {
        assert!(breaks_between(&["[feature] pub fn a()"], &["pub fn a()"]).is_empty());
        assert_eq!(breaks_between(&["pub fn a()"], &["[feature] pub fn a()"]).len(), 1);
    }

    #[test]
    fn only_a_non_exhaustive_enum_may_grow() {
        let (closed, open) = ("pub enum c::E<V>", "#[non_exhaustive] pub enum c::E<V>");
        assert!(breaks_between(&[open], &[open, "pub c::E::New"]).is_empty());
        assert_eq!(
            breaks_between(&[closed], &[closed, "pub c::E::New"]),
            ["new in an exhaustive enum: pub c::E::New"]
        );
    }
}
