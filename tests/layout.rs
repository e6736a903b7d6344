//! The rules of "Layers" in docs/design.md, checked on the source.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use syn::{Item, UseTree, visit::Visit};

type ModulePath = Vec<String>;

/// What one file says, apart from its tests.
#[derive(Default)]
struct Source {
    /// The paths that it imports or spells out.
    paths: Vec<ModulePath>,
    /// Its types and traits, and whether they are `pub`.
    types: Vec<(String, bool)>,
}

impl Source {
    fn add_use(&mut self, mut path: ModulePath, tree: &UseTree) {
        match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                group.items.iter().for_each(|it| self.add_use(path.clone(), it))
            }
            UseTree::Name(syn::UseName { ident })
            | UseTree::Rename(syn::UseRename { ident, .. }) => {
                path.push(ident.to_string());
                self.paths.push(path);
            }
            UseTree::Glob(_) => self.paths.push(path),
        }
    }
}

impl Visit<'_> for Source {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(module) if module.ident == "tests" => return,
            Item::Use(import) => self.add_use(Vec::new(), &import.tree),
            Item::Struct(syn::ItemStruct { ident, vis, .. })
            | Item::Enum(syn::ItemEnum { ident, vis, .. })
            | Item::Trait(syn::ItemTrait { ident, vis, .. })
            | Item::Type(syn::ItemType { ident, vis, .. }) => {
                self.types.push((ident.to_string(), matches!(vis, syn::Visibility::Public(_))));
            }
            _ => {}
        }
        syn::visit::visit_item(self, item);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn sources() -> BTreeMap<ModulePath, Source> {
    let is_source = |it: &PathBuf| {
        it.extension().is_some_and(|it| it == "rs")
            && !["tests.rs", "tests/", "src/bin/"]
                .iter()
                .any(|part| it.to_string_lossy().contains(part))
    };
    let read = |file: PathBuf| {
        let mut source = Source::default();
        source.visit_file(&syn::parse_file(&fs::read_to_string(&file).unwrap()).unwrap());
        let steps = file.with_extension("");
        let steps = steps.iter().skip(1).map(|step| step.to_str().unwrap().to_owned());
        (steps.filter(|step| step != "mod" && step != "lib").collect(), source)
    };
    files(Path::new("src")).into_iter().filter(is_source).map(read).collect()
}

/// A path from the crate's root, or `None` if it is to something outside the crate.
fn resolve(
    sources: &BTreeMap<ModulePath, Source>,
    from: &[String],
    path: &[String],
) -> Option<ModulePath> {
    let supers = path.iter().take_while(|step| *step == "super").count();
    let mut absolute = match &*path[0] {
        "crate" => path[1..].to_vec(),
        "self" => [from, &path[1..]].concat(),
        "super" => [&from[..from.len().checked_sub(supers)?], &path[supers..]].concat(),
        _ if path.len() > 1 && sources.contains_key(&[from, &path[..1]].concat()) => {
            [from, path].concat()
        }
        _ => return None,
    };
    // An item that a parent only passes on is followed to where it comes from.
    let depth = (0..=absolute.len()).rfind(|&depth| sources.contains_key(&absolute[..depth]))?;
    if let Some(name) = absolute.get(depth).filter(|_| depth > 0 && absolute[..depth] != *from) {
        let passed_on = sources[&absolute[..depth]]
            .paths
            .iter()
            .find(|it| it.len() > 1 && it.last() == Some(name));
        absolute =
            passed_on.and_then(|it| resolve(sources, &absolute[..depth], it)).unwrap_or(absolute);
    }
    Some(absolute)
}

/// Each file, with each path in the crate that it uses.
fn imports(sources: &BTreeMap<ModulePath, Source>) -> Vec<(&ModulePath, ModulePath)> {
    let paths =
        sources.iter().flat_map(|(file, source)| source.paths.iter().map(move |it| (file, it)));
    let imports =
        Vec::from_iter(paths.filter_map(|(file, it)| Some((file, resolve(sources, file, it)?))));
    assert!(imports.len() > 500, "the imports were not found");
    imports
}

#[test]
fn modules_import_only_from_those_above_them_in_the_design_page() {
    check_layers("## Layers", &[]);
    check_layers("### Inside `durable/`", &["durable".into()]);
}

/// Holds the modules of `parent` to the table under a heading.
fn check_layers(heading: &str, parent: &[String]) {
    let page = fs::read_to_string("docs/design.md").unwrap();
    let table = page.split_once(heading).unwrap().1.split("\n#").next().unwrap();
    let rows = table.lines().filter_map(|line| line.strip_prefix("| `")?.split(['/', '.']).next());
    let (layers, sources) = (Vec::from_iter(rows), sources());
    let child = |path: &[String]| path.strip_prefix(parent)?.first().cloned();
    let modules = BTreeSet::from_iter(sources.keys().filter_map(|path| child(path)));
    assert_eq!(modules, BTreeSet::from_iter(layers.iter().map(|it| it.to_string())));

    let layer = |module: &str| layers.iter().position(|layer| *layer == module);
    for (file, import) in imports(&sources) {
        let (Some(from), Some(to)) = (child(file), child(&import)) else { continue };
        let is_above = layer(&to).is_some_and(|it| Some(it) <= layer(&from));
        assert!(is_above, "{} uses crate::{}", file.join("/"), import.join("::"));
    }
}

#[test]
fn no_files_of_one_folder_import_each_other() {
    let sources = sources();
    let mut edges = BTreeSet::new();
    for (file, import) in imports(&sources) {
        let shared = file.iter().zip(&import).take_while(|(a, b)| a == b).count();
        if let (Some(from), Some(to)) = (file.get(..=shared), import.get(..=shared))
            && sources.contains_key(to)
        {
            edges.insert((from.join("/"), to.join("/")));
        }
    }
    // An edge to a file that imports nothing, or from one that nothing imports, is in no circle.
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| {
            before.iter().any(|it| it.0 == *to) && before.iter().any(|it| it.1 == *from)
        });
        if edges == before {
            break;
        }
    }
    assert!(edges.is_empty(), "these imports make circles: {edges:?}");
}

#[test]
fn no_two_types_share_a_name_unless_both_are_public() {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    // The portable alarm is compiled in place of Linux's.
    for (file, source) in sources().into_iter().filter(|(file, _)| *file != ["clock", "portable"]) {
        for (name, is_public) in source.types {
            by_name.entry(name).or_default().push((file.join("/"), is_public));
        }
    }
    assert!(by_name.contains_key("TimerActor"));
    by_name.retain(|_, types| types.len() > 1 && !types.iter().all(|(_, is_public)| *is_public));
    assert!(by_name.is_empty(), "{by_name:?}");
}
