//! A crate's layers, as its root declares them, and the imports that go against their order.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use syn::{Item, UseTree};

use crate::paths;

pub struct Layers {
    /// The top-level modules that have files, bottom first.
    order: Vec<String>,
    /// For each name that the root re-exports, and each exported macro, the module that defines it.
    homes: HashMap<String, String>,
    /// The root's inline modules. They re-export from anywhere, and so lie above every layer.
    inline: Vec<String>,
}

impl Layers {
    pub fn new(root: &str) -> Self {
        let (mut order, mut inline) = (Vec::new(), Vec::new());
        let macros = ["print", "println"].map(|name| (name.into(), "console".into()));
        let mut homes = HashMap::from(macros);
        for item in syn::parse_file(root).expect("the root parses").items {
            match item {
                Item::Mod(module) if module.content.is_some() => {
                    inline.push(module.ident.to_string());
                }
                Item::Mod(module) => order.push(module.ident.to_string()),
                Item::Use(item) => add_homes(&item.tree, None, &mut homes),
                _ => {}
            }
        }
        Self {
            order,
            homes,
            inline,
        }
    }

    /// The layer of a name at the root, counted from the bottom. `None` for another crate's item.
    fn height(&self, name: &str) -> Option<usize> {
        let position = |name: &str| self.order.iter().position(|layer| layer == name);
        // A glob of the root brings in every layer.
        if name == "*" || self.inline.iter().any(|module| module == name) {
            return Some(self.order.len());
        }
        position(name).or_else(|| position(self.homes.get(name)?))
    }

    /// A message for each upward import in `source`. `file` is its path from the root's folder.
    pub fn check_file(&self, file: &Path, source: &str) -> Vec<String> {
        let module = file.with_extension("");
        let module = Vec::from_iter(module.iter().filter(|&part| part != "mod"));
        let own = module[0].to_str().expect("module names are UTF-8");
        let Some(own_height) = self.order.iter().position(|layer| layer == own) else {
            return vec![format!("{}: it is in no layer", file.display())];
        };
        let upward = paths::from_root(source, module.len()).into_iter();
        let upward = upward.filter_map(|(name, line)| {
            let height = self.height(&name).filter(|&height| height > own_height)?;
            let layer = self.order.get(height).map_or("crate", String::as_str);
            Some(format!(
                "{}:{line}: `{own}` imports `crate::{name}`, but `{layer}` is above it",
                file.display()
            ))
        });
        upward.collect()
    }
}

fn add_homes(tree: &UseTree, home: Option<&syn::Ident>, homes: &mut HashMap<String, String>) {
    let (name, original) = match tree {
        UseTree::Path(path) if path.ident == "crate" || path.ident == "self" => {
            return add_homes(&path.tree, home, homes);
        }
        UseTree::Path(path) => return add_homes(&path.tree, home.or(Some(&path.ident)), homes),
        UseTree::Group(group) => {
            return (group.items.iter()).for_each(|tree| add_homes(tree, home, homes));
        }
        UseTree::Glob(_) => panic!("a glob at the root hides where its names come from"),
        UseTree::Name(name) => (&name.ident, &name.ident),
        UseTree::Rename(rename) => (&rename.rename, &rename.ident),
    };
    homes.insert(name.to_string(), home.unwrap_or(original).to_string());
}

/// Checks every file of the crate that has this root. Returns their number, and the messages.
pub fn check_crate(root: &Path) -> (usize, Vec<String>) {
    let read = |path: &Path| fs::read_to_string(path).expect("the sources can be read");
    let folder = root.parent().expect("the root is a file");
    let roots = ["lib.rs", "main.rs"].map(|name| folder.join(name));
    let layers = Layers::new(&read(root));
    let (mut files, mut messages, mut paths) = (0, Vec::new(), vec![folder.to_owned()]);
    while let Some(path) = paths.pop() {
        // Those are other crates.
        if path == folder.join("bin") {
            continue;
        }
        if let Ok(entries) = path.read_dir() {
            paths.extend(entries.map(|entry| entry.expect("the folder can be read").path()));
        } else if !roots.contains(&path)
            && path.extension().is_some_and(|extension| extension == "rs")
        {
            let file = path.strip_prefix(folder).expect("it was found there");
            messages.extend(layers.check_file(file, &read(&path)));
            files += 1;
        }
    }
    messages.sort();
    (files, messages)
}
