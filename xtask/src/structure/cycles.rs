//! The rule that the modules inside one module, or at the top of a crate, do not import each other in
//! a cycle.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::tree::Tree;

/// For each module, the others beside it that it imports, each with one place that does. What the
/// modules inside it import counts as its own.
type Imports = BTreeMap<String, BTreeMap<String, String>>;

/// Messages for short cycles, as many as it takes to name every module that is in a cycle.
pub(super) fn among_siblings(tree: &Tree) -> Vec<String> {
    let imports = imports(tree);
    let mut cycles = Vec::from_iter(imports.keys().filter_map(|it| shortest_cycle(&imports, it)));
    cycles.sort_by_key(Vec::len);
    let (mut named, mut messages) = (BTreeSet::new(), Vec::new());
    for cycle in cycles {
        if named.contains(cycle[0]) {
            continue;
        }
        named.extend(cycle.iter().copied());
        let mut message = format!("import cycle: {}", cycle.join(" -> "));
        for edge in cycle.windows(2) {
            message += &format!("\n  {} -> {}: {}", edge[0], edge[1], imports[edge[0]][edge[1]]);
        }
        messages.push(message);
    }
    messages
}

fn imports(tree: &Tree) -> Imports {
    let mut imports = Imports::new();
    for (path, module) in tree.modules().filter(|(_, module)| !module.is_test) {
        for mention in &module.mentions {
            let route = tree.resolve(path, &mention.path).unwrap_or_default();
            // The first module on the route that is neither around this one nor inside it is the one
            // imported. If that only passes the name on, it has an import of its own.
            let mut modules = route.iter().filter(|step| tree.is_module(step));
            let Some((own, other)) = modules.find_map(|step| parting(path, step)) else { continue };
            let (file, line) = (module.file.display(), mention.line);
            let place = || format!("`{}` at {file}:{line}", mention.path.join("::"));
            imports.entry(own).or_default().entry(other).or_insert_with(place);
        }
    }
    imports
}

/// The two siblings at which these paths part. `None` if one leads through the other.
fn parting(a: &[String], b: &[String]) -> Option<(String, String)> {
    let last = a.iter().zip(b).position(|(a, b)| a != b)?;
    Some((a[..=last].join("::"), b[..=last].join("::")))
}

/// A shortest way from `start` back to it, with `start` at both ends.
fn shortest_cycle<'a>(imports: &'a Imports, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut ways, mut reached) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(way) = ways.pop_front() {
        for next in imports.get(*way.last()?).into_iter().flat_map(BTreeMap::keys) {
            let longer = [&way[..], &[next.as_str()]].concat();
            if next == start {
                return Some(longer);
            }
            if reached.insert(next) {
                ways.push_back(longer);
            }
        }
    }
    None
}
