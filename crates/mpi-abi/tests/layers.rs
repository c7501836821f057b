//! The crate's files import each other in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The names from the crate's root to a file.
type Module = Vec<String>;
type Sources = BTreeMap<Module, String>;

fn read(directory: &Path, parent: &[String], sources: &mut Sources) {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let mut module = parent.to_vec();
        module.extend((name != "mod" && name != "lib").then_some(name));
        if path.is_dir() {
            read(&path, &module, sources);
        } else if path.extension().unwrap() == "rs" {
            sources.insert(module, fs::read_to_string(path).unwrap());
        }
    }
}

/// Every path in the code, with the braces of `use` multiplied out.
fn paths(source: &str) -> Vec<Vec<String>> {
    let lines = source.lines().filter_map(|line| line.split("//").next());
    let mut code = lines.collect::<Vec<_>>().join(" ");
    code = code.replace("::{", " OPEN ").replace("::", " JOIN ");
    for mark in "{}()[]<>,;&.!=|:*".chars() {
        code = code.replace(mark, &format!(" {mark} "));
    }
    let tokens: Vec<_> = code.split_whitespace().collect();
    let (mut found, mut prefixes, mut path) = (Vec::new(), Vec::new(), Vec::new());
    for &[before, token, after] in tokens.array_windows() {
        match token {
            "OPEN" => prefixes.push(path.clone()),
            "}" => drop(prefixes.pop()),
            "JOIN" | "," => {}
            _ => {
                if before != "JOIN" {
                    path = prefixes.last().cloned().unwrap_or_default();
                }
                path.push(token.to_owned());
                let is_whole = path.len() > 1 && after != "JOIN" && after != "OPEN";
                found.extend(is_whole.then(|| path.clone()));
            }
        }
    }
    found
}

/// The other files that the paths in `module` lead to.
fn imports(module: &Module, sources: &Sources) -> BTreeSet<Module> {
    let resolve = |path: Vec<String>| {
        let mut at = module.clone();
        for name in path {
            match name.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if sources.contains_key(&[&at[..], std::slice::from_ref(&name)].concat()) => {
                    at.push(name)
                }
                _ => break,
            }
        }
        at
    };
    let found = paths(&sources[module]).into_iter().map(resolve);
    found.filter(|other| other != module).collect()
}

fn graph() -> (Sources, BTreeMap<Module, BTreeSet<Module>>) {
    let mut sources = Sources::new();
    read(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        &[],
        &mut sources,
    );
    let each = sources
        .keys()
        .map(|module| (module.clone(), imports(module, &sources)));
    let graph: BTreeMap<_, _> = each.collect();
    assert!(
        graph.values().flatten().count() > 200,
        "the imports were not found"
    );
    (sources, graph)
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let (_, mut graph) = graph();
    while let Some(leaf) = (graph.iter())
        .find(|(_, imports)| imports.iter().all(|other| !graph.contains_key(other)))
        .map(|(module, _)| module.clone())
    {
        graph.remove(&leaf);
    }
    assert!(graph.is_empty(), "in or above a circle: {:?}", graph.keys());
}

#[test]
fn modules_import_only_from_earlier_groups() {
    let (sources, graph) = graph();
    for parent in [vec![], vec!["api".to_owned()]] {
        let group = |module: &Module| {
            let declaration = format!("mod {};", module.strip_prefix(&parent[..])?.first()?);
            let mut groups = sources[&parent].split("\n\n");
            Some((
                groups.position(|group| group.contains(&declaration))?,
                declaration,
            ))
        };
        for (module, imports) in &graph {
            for (import, (ours, theirs)) in imports
                .iter()
                .filter_map(|import| Some((import, group(module).zip(group(import))?)))
            {
                assert!(
                    theirs.0 < ours.0 || theirs == ours,
                    "{module:?} imports {import:?}"
                );
            }
        }
    }
}
