//! Which file uses items of which, with re-exports followed to the file that defines the item.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::{Item, ItemUse, UseTree, Visibility, visit::Visit};

/// A file's module path below `crate`.
pub type Module = Vec<String>;
type Path = Vec<String>;

/// What each file imports.
pub struct Graph(pub BTreeMap<Module, BTreeSet<Module>>);

#[derive(Default)]
struct File {
    /// What the names that `use` brings in stand for.
    names: BTreeMap<String, Path>,
    /// The paths in its code and its private `use` items. A re-export alone is no use of an item.
    paths: Vec<Path>,
}

impl Graph {
    pub fn with_tests(sources: Vec<(String, String)>) -> Self {
        let files: BTreeMap<_, _> = sources.iter().map(|(path, text)| (module_of(path), File::parse(text))).collect();
        let imports = |(module, file): (&Module, &File)| {
            let found = file.paths.iter().filter_map(|path| defining_file(&files, module.clone(), path));
            (module.clone(), found.filter(|other| other != module).collect())
        };
        Self(files.iter().map(imports).collect())
    }

    pub fn without_tests(mut sources: Vec<(String, String)>) -> Self {
        sources.retain(|(path, _)| !module_of(path).contains(&"tests".to_owned()));
        for (_, text) in &mut sources {
            text.truncate(text.find("#[cfg(test)]\nmod tests {").unwrap_or(text.len()));
        }
        Self::with_tests(sources)
    }

    /// One circle, if there is any.
    pub fn circle(&self) -> Option<String> {
        let mut left: BTreeSet<_> = self.0.keys().collect();
        let next = |module: &Module, left: &BTreeSet<&Module>| self.0[module].iter().find(|to| left.contains(to));
        // Once every file that imports none of those left is gone, any walk ends in a circle.
        while let Some(leaf) = left.iter().copied().find(|module| next(module, &left).is_none()) {
            left.remove(leaf);
        }
        let mut walk = vec![*left.first()?];
        loop {
            let to = next(walk.last()?, &left)?;
            let start = walk.iter().position(|module| *module == to);
            walk.push(to);
            if let Some(start) = start {
                return Some(Vec::from_iter(walk[start..].iter().map(|module| module.join("::"))).join(" -> "));
            }
        }
    }
}

fn module_of(path: &str) -> Module {
    path.trim_end_matches(".rs").split('/').filter(|name| !["mod", "lib"].contains(name)).map(str::to_owned).collect()
}

/// `None` for a path into another crate, or one that ends at a module.
fn defining_file(files: &BTreeMap<Module, File>, mut module: Module, path: &[String]) -> Option<Module> {
    for (at, name) in path.iter().enumerate() {
        let child = [&module[..], std::slice::from_ref(name)].concat();
        match (name.as_str(), files.get(&module)?.names.get(name)) {
            ("crate", _) => module.clear(),
            ("super", _) => drop(module.pop()),
            ("self", _) => {}
            _ if files.contains_key(&child) => module = child,
            (_, Some(full)) if full[0] != *name => {
                return defining_file(files, module, &[full, &path[at + 1..]].concat());
            }
            _ => return (at > 0).then_some(module),
        }
    }
    None
}

impl File {
    fn parse(text: &str) -> Self {
        let (mut file, syntax) = (Self::default(), syn::parse_file(text).unwrap());
        file.visit_file(&syntax);
        // In an inline module `super` is this file, so only its paths from `crate` can lead elsewhere.
        for item in &syntax.items {
            if let Item::Mod(module) = item {
                let mut inner = Self::default();
                module.content.iter().flat_map(|(_, items)| items).for_each(|item| inner.visit_item(item));
                file.paths.extend(inner.paths.into_iter().filter(|path| path[0] == "crate"));
            }
        }
        file
    }

    fn add_use(&mut self, mut path: Path, tree: &UseTree, is_private: bool) {
        let (last, name) = match tree {
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.add_use(path.clone(), it, is_private));
            }
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, is_private);
            }
            UseTree::Name(name) => (name.ident.to_string(), None),
            UseTree::Rename(name) => (name.ident.to_string(), Some(name.rename.to_string())),
            UseTree::Glob(_) => ("*".to_owned(), None),
        };
        path.extend(Some(last).filter(|last| last != "self"));
        self.paths.extend(is_private.then(|| path.clone()));
        self.names.insert(name.unwrap_or_else(|| path[path.len() - 1].clone()), path);
    }

    /// A macro's arguments have no syntax tree, so `a::b` is read from their tokens.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut is_joined) = (Path::new(), false);
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => is_joined |= punct.spacing() == Spacing::Joint,
                TokenTree::Ident(name) if std::mem::take(&mut is_joined) => path.push(name.to_string()),
                TokenTree::Ident(name) => self.paths.push(std::mem::replace(&mut path, vec![name.to_string()])),
                TokenTree::Group(group) => self.add_tokens(group.stream()),
                _ => is_joined = false,
            }
        }
        self.paths.push(path);
        self.paths.retain(|path| !path.is_empty());
    }
}

impl Visit<'_> for File {
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(Path::new(), &item.tree, matches!(item.vis, Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_tokens(call.tokens.clone());
    }
}
