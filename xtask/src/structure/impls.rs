//! The rule that a type has its inherent `impl` blocks in one file.

use std::collections::{BTreeMap, BTreeSet};

use super::tree::Tree;

/// One message for each type that breaks the rule.
pub(super) fn spread_over_files(tree: &Tree) -> Vec<String> {
    let mut files = BTreeMap::<_, BTreeSet<_>>::new();
    for (path, module) in tree.modules() {
        for written in &module.implemented {
            let definition = tree.resolve(path, written).and_then(|mut route| route.pop());
            // A name that does not resolve is that of a type that a macro defines in this module.
            let definition = definition.unwrap_or_else(|| [&path[..], written].concat());
            files.entry(definition).or_default().insert(module.file.display().to_string());
        }
    }
    let spread = files.into_iter().filter(|(_, files)| files.len() > 1);
    spread
        .map(|(name, files)| {
            let (name, files) = (name.join("::"), Vec::from_iter(files).join("\n  "));
            format!("`{name}` has inherent `impl` blocks in more than one file:\n  {files}")
        })
        .collect()
}
