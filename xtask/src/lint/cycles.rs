//! Finds source files of one crate that import each other.
//!
//! A file imports the file that defines a name which it uses. A re-export is followed to the
//! definition and is no import itself, so a `mod.rs` that only declares and re-exports is in no
//! cycle. Test code does not count.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::{Item, UseTree, Visibility};

/// The segments of a path such as `super::tree::Node`.
type Segments = Vec<String>;

/// For each file, the files that it imports, each with one name that it takes from there.
type Imports<'a> = BTreeMap<&'a Path, BTreeMap<&'a Path, &'a str>>;

/// Re-exports and globs are followed this far, since two modules may glob each other.
const MAX_HOPS: usize = 8;

/// One line for each cycle in the crate whose root file is `root`, with paths relative to `base`.
pub(super) fn find(root: &Path, base: &Path) -> Result<Vec<String>> {
    let mut tree = ModuleTree::default();
    let folder = root.parent().context("a crate's root has no folder")?;
    tree.add(Vec::new(), root, folder, &parse(root)?)?;
    let imports = tree.imports();

    let mut reported = BTreeSet::new();
    let mut lines = Vec::new();
    for start in imports.keys() {
        if reported.contains(start) {
            continue;
        }
        let Some(cycle) = shortest_cycle(&imports, start) else {
            continue;
        };
        let mut line = format!("import cycle: {}", start.strip_prefix(base)?.display());
        for step in cycle.windows(2) {
            let name = imports[step[0]][step[1]];
            line += &format!(" -> {} ({name})", step[1].strip_prefix(base)?.display());
        }
        reported.extend(cycle);
        lines.push(line);
    }
    Ok(lines)
}

/// The files from `start` back to `start`.
fn shortest_cycle<'a>(imports: &Imports<'a>, start: &'a Path) -> Option<Vec<&'a Path>> {
    let mut seen = BTreeSet::new();
    let mut queue = VecDeque::from([vec![start]]);
    while let Some(chain) = queue.pop_front() {
        for &next in imports[chain.last()?].keys() {
            let longer = [&chain[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                queue.push_back(longer);
            }
        }
    }
    None
}

fn parse(file: &Path) -> Result<Vec<Item>> {
    let context = || format!("cannot read {}", file.display());
    let source = fs::read_to_string(file).with_context(context)?;
    Ok(syn::parse_file(&source).with_context(context)?.items)
}

#[derive(Default)]
struct Module {
    file: PathBuf,
    defined: BTreeSet<String>,
    /// What each name that a `use` brings in stands for.
    aliases: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    /// Every path in its code, and in its private `use` items.
    used: Vec<Segments>,
}

/// A crate's modules, by their paths from its root.
#[derive(Default)]
struct ModuleTree(BTreeMap<Segments, Module>);

/// What a path leads to.
enum Target<'a> {
    Module(Segments),
    Item { file: &'a Path, name: &'a str },
}

impl ModuleTree {
    /// Adds a module and its children, whose files are in `folder`.
    fn add(&mut self, path: Segments, file: &Path, folder: &Path, items: &[Item]) -> Result<()> {
        let mut module = Module {
            file: file.into(),
            ..Module::default()
        };
        for item in items {
            let (attributes, name) = attributes_and_name(item);
            if attributes.contains(&syn::parse_quote!(#[cfg(test)])) {
                continue;
            }
            let Item::Mod(child) = item else {
                module.defined.extend(name.map(ToString::to_string));
                module.visit_item(item);
                continue;
            };
            let name = child.ident.to_string();
            let folder = folder.join(&name);
            let path = [&path[..], &[name]].concat();
            if let Some((_, items)) = &child.content {
                self.add(path, file, &folder, items)?;
            } else {
                let mut file = folder.with_extension("rs");
                if let Some(named) = child.attrs.iter().find_map(named_file) {
                    file.set_file_name(named);
                } else if !file.exists() {
                    file = folder.join("mod.rs");
                }
                self.add(path, &file, &folder, &parse(&file)?)?;
            }
        }
        self.0.insert(path, module);
        Ok(())
    }

    fn imports(&self) -> Imports<'_> {
        let mut imports = Imports::new();
        for (path, module) in &self.0 {
            let imported = imports.entry(&module.file).or_default();
            for used in &module.used {
                if let Some(Target::Item { file, name }) = self.resolve(path, used, MAX_HOPS)
                    && file != module.file
                {
                    imported.entry(file).or_insert(name);
                }
            }
        }
        imports
    }

    /// Follows `path` from the module `from`. `None` if it leaves the crate.
    fn resolve(&self, from: &[String], path: &[String], hops: usize) -> Option<Target<'_>> {
        let Some((first, rest)) = path.split_first() else {
            return Some(Target::Module(from.to_vec()));
        };
        let module = self.0.get(from)?;
        let child = [from, std::slice::from_ref(first)].concat();
        let alias = module.aliases.get(first);
        // A function may have its module's name. It is the one meant at the end of a path.
        let ends_in_item = rest.is_empty() && (alias.is_some() || module.defined.contains(first));
        match first.as_str() {
            "crate" => return self.resolve(&[], rest, hops),
            "self" => return self.resolve(from, rest, hops),
            "super" => return self.resolve(from.split_last()?.1, rest, hops),
            _ if self.0.contains_key(&child) && !ends_in_item => {
                return self.resolve(&child, rest, hops);
            }
            _ => {}
        }
        if let Some(name) = module.defined.get(first) {
            let file = &module.file;
            return Some(Target::Item { file, name });
        }
        let hops = hops.checked_sub(1)?;
        if let Some(alias) = alias {
            return self.resolve(from, &[alias, rest].concat(), hops);
        }
        let mut globs = module.globs.iter();
        globs.find_map(|glob| match self.resolve(from, glob, hops)? {
            Target::Module(source) => self.resolve(&source, path, hops),
            Target::Item { .. } => None,
        })
    }
}

/// The file in `#[path = "…"]` or `#[cfg_attr(…, path = "…")]`.
fn named_file(attribute: &syn::Attribute) -> Option<String> {
    let text = attribute.meta.to_token_stream().to_string();
    let (_, rest) = text.split_once("path = \"")?;
    Some(rest.split('"').next()?.to_owned())
}

fn attributes_and_name(item: &Item) -> (&[syn::Attribute], Option<&syn::Ident>) {
    match item {
        Item::Const(it) => (&it.attrs, Some(&it.ident)),
        Item::Enum(it) => (&it.attrs, Some(&it.ident)),
        Item::Fn(it) => (&it.attrs, Some(&it.sig.ident)),
        Item::Impl(it) => (&it.attrs, None),
        Item::Macro(it) => (&it.attrs, it.ident.as_ref()),
        Item::Mod(it) => (&it.attrs, Some(&it.ident)),
        Item::Static(it) => (&it.attrs, Some(&it.ident)),
        Item::Struct(it) => (&it.attrs, Some(&it.ident)),
        Item::Trait(it) => (&it.attrs, Some(&it.ident)),
        Item::Type(it) => (&it.attrs, Some(&it.ident)),
        Item::Union(it) => (&it.attrs, Some(&it.ident)),
        Item::Use(it) => (&it.attrs, None),
        _ => (&[], None),
    }
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree, is_private: bool) {
        let (last, alias) = match tree {
            UseTree::Name(it) => (&it.ident, &it.ident),
            UseTree::Rename(it) => (&it.ident, &it.rename),
            UseTree::Glob(_) => return self.globs.push(path),
            UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.add_use(path, &it.tree, is_private);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(path.clone(), tree, is_private);
                }
                return;
            }
        };
        let alias = match path.last() {
            Some(module) if alias == "self" => module.clone(),
            _ => alias.to_string(),
        };
        path.push(last.to_string());
        if is_private {
            self.used.push(path.clone());
        }
        self.aliases.insert(alias, path);
    }

    /// A macro's arguments have no fixed syntax, so any words joined by `::` count as a path.
    fn add_macro_paths(&mut self, tokens: TokenStream) {
        let mut path = Segments::new();
        let mut colons = 0;
        for token in tokens {
            match token {
                TokenTree::Punct(it) if it.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(word) if colons == 2 => {
                    path.push(word.to_string());
                    self.used.push(path.clone());
                }
                TokenTree::Ident(word) => path = vec![word.to_string()],
                TokenTree::Group(group) => self.add_macro_paths(group.stream()),
                _ => path.clear(),
            }
            colons = 0;
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(Vec::new(), &item.tree, item.vis == Visibility::Inherited);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|it| it.ident.to_string());
        self.used.push(segments.collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_macro_paths(call.tokens.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycles(files: &[(&str, &str)]) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, source) in files {
            let file = folder.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, source).unwrap();
        }
        find(&folder.path().join("lib.rs"), folder.path()).unwrap()
    }

    #[test]
    fn re_exports_and_tests_make_no_cycle() {
        let found = cycles(&[
            ("lib.rs", "mod a; mod b; pub use a::A; pub use b::B;"),
            ("a.rs", "use super::B; pub struct A(B);"),
            ("b.rs", "pub struct B; #[cfg(test)] mod t { use crate::A; }"),
        ]);
        assert_eq!(found, [""; 0]);
    }

    #[test]
    fn a_cycle_is_named_however_its_imports_are_written() {
        for import in [
            "use crate::a::A;",
            "use super::super::{Renamed as _};",
            "use crate::a::{self}; fn f(_: a::A) {}",
            "use crate::*; fn f(_: Vec<Renamed>) {}",
            "fn f() { println!(\"{:?}\", [crate::a::A::new()]); }",
            "mod inner { fn f() { use crate::Renamed; } }",
        ] {
            let found = cycles(&[
                ("lib.rs", "mod a; mod b; pub use a::A as Renamed;"),
                ("a.rs", "pub struct A(crate::b::B);"),
                (
                    "b/mod.rs",
                    "mod run; pub use run::run; pub struct B([u8; run()]);",
                ),
                ("b/run.rs", &format!("pub const fn run() {{}} {import}")),
            ]);
            let cycle = "import cycle: a.rs -> b/mod.rs (B) -> b/run.rs (run) -> a.rs (A)";
            assert_eq!(found, [cycle], "{import}");
        }
    }
}
