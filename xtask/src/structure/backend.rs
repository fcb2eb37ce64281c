//! The rule that one module stands between the library and Redis.

use super::tree::Tree;

const CRATE: &str = "seawall_l2_redis";

/// A message for each module but `backend` that names the Redis crate.
pub(super) fn other_importers(tree: &Tree) -> Vec<String> {
    let others = tree.modules().filter(|(path, module)| **path != ["backend"] && !module.is_test);
    let messages = others.filter_map(|(_, module)| {
        let mention =
            module.mentions.iter().find(|it| it.path.first().is_some_and(|it| it == CRATE))?;
        let (file, line) = (module.file.display(), mention.line);
        Some(format!("{file}:{line} names `{CRATE}`: import that from `crate::backend`"))
    });
    messages.collect()
}
