//! The modules of one crate, and what a path in one of them refers to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use syn::{Attribute, Expr, ExprLit, Item, Lit};

use super::module::{Module, Segments};

/// Returns a file's text, or `None` if there is no such file.
type Read<'a> = &'a dyn Fn(&Path) -> Option<String>;

/// Every module by its path from the crate's root, which is the empty path.
pub(super) struct Tree(BTreeMap<Segments, Module>);

/// The modules and items that a path leads through, each as a path from the crate's root. The last
/// is what the path refers to.
type Route = Vec<Segments>;

impl Tree {
    pub(super) fn parse(root: &Path, read: Read) -> Result<Self> {
        let mut tree = Self(BTreeMap::new());
        let items = parse_file(root, read)?;
        let module = Module::new(root.into(), false, &items);
        tree.add(Vec::new(), module, &items, &root.with_file_name(""), read)?;
        Ok(tree)
    }

    pub(super) fn modules(&self) -> impl Iterator<Item = (&Segments, &Module)> {
        self.0.iter()
    }

    pub(super) fn is_module(&self, path: &[String]) -> bool {
        self.0.contains_key(path)
    }

    /// Follows a path that is written in module `from`. `None` if it is not into this crate.
    pub(super) fn resolve(&self, from: &[String], path: &[String]) -> Option<Route> {
        self.follow(from, path, &mut BTreeSet::new())
    }

    /// `directory` is where the files of the module's children are.
    fn add(
        &mut self,
        path: Segments,
        module: Module,
        items: &[Item],
        directory: &Path,
        read: Read,
    ) -> Result<()> {
        for item in items {
            let Item::Mod(child) = item else { continue };
            let name = child.ident.to_string();
            let mut inner_directory = directory.join(&name);
            let (file, items) = match (&child.content, path_attribute(&child.attrs)) {
                (Some((_, items)), _) => (module.file.clone(), items.clone()),
                (None, Some(relative)) => {
                    let file = module.file.with_file_name(relative);
                    inner_directory = file.with_file_name("");
                    (file.clone(), parse_file(&file, read)?)
                }
                (None, None) => {
                    let nested =
                        Some(inner_directory.join("mod.rs")).filter(|it| read(it).is_some());
                    let file = nested.unwrap_or_else(|| inner_directory.with_extension("rs"));
                    (file.clone(), parse_file(&file, read)?)
                }
            };
            let is_test = module.is_test || child.attrs.iter().any(is_cfg_test);
            let child = Module::new(file, is_test, &items);
            self.add(joined(&path, &name), child, &items, &inner_directory, read)?;
        }
        self.0.insert(path, module);
        Ok(())
    }

    /// `open` holds the names that are being looked up, because glob imports can form a circle.
    fn follow(
        &self,
        from: &[String],
        path: &[String],
        open: &mut BTreeSet<Segments>,
    ) -> Option<Route> {
        let mut route = vec![from.to_vec()];
        for (position, name) in path.iter().enumerate() {
            let here = route.last()?.clone();
            match name.as_str() {
                // The rest names a variant or an associated item.
                _ if !self.0.contains_key(&here) => break,
                "crate" => route.push(Vec::new()),
                "super" => route.push(here.split_last()?.1.to_vec()),
                "self" => {}
                _ => match self.look_up(&here, name, open) {
                    Some(steps) => route.extend(steps),
                    None if position == 0 => return None,
                    // A macro defines it, or the module takes it from another crate.
                    None => route.push(joined(&here, name)),
                },
            }
        }
        Some(route)
    }

    fn look_up(
        &self,
        within: &[String],
        name: &str,
        open: &mut BTreeSet<Segments>,
    ) -> Option<Route> {
        let (module, own) = (self.0.get(within)?, joined(within, name));
        if self.0.contains_key(&own) {
            return Some(vec![own]);
        }
        if !open.insert(own.clone()) {
            return None;
        }
        let route = match module.aliases.get(name) {
            Some(path) => self.follow(within, path, open),
            None if module.definitions.contains(name) => Some(vec![own.clone()]),
            None => module.globs.iter().find_map(|glob| {
                let mut route = self.follow(within, glob, open)?;
                route.extend(self.look_up(route.last()?, name, open)?);
                Some(route)
            }),
        };
        open.remove(&own);
        route
    }
}

fn joined(path: &[String], name: &str) -> Segments {
    [path, &[name.to_owned()]].concat()
}

fn parse_file(file: &Path, read: Read) -> Result<Vec<Item>> {
    let text = read(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(syn::parse_file(&text).with_context(|| format!("cannot parse {}", file.display()))?.items)
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg")
        && attribute.parse_args::<syn::Ident>().is_ok_and(|condition| condition == "test")
}

fn path_attribute(attributes: &[Attribute]) -> Option<PathBuf> {
    let attribute = attributes.iter().find(|attribute| attribute.path().is_ident("path"))?;
    match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.value().into()),
        _ => None,
    }
}
