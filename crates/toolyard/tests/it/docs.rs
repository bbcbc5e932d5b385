//! The manual's links lead somewhere, and its configurations load.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::launch;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(root().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

fn pages() -> Vec<PathBuf> {
    [files(".", "md"), files("docs", "md")].concat()
}

/// A page's text outside its code blocks, and the blocks, each beginning with its language.
fn read(page: &Path) -> (String, Vec<String>) {
    let text = fs::read_to_string(page).unwrap();
    let parts = || text.split("\n```").map(String::from);
    (parts().step_by(2).collect(), parts().skip(1).step_by(2).collect())
}

/// As GitHub makes them.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().replace(' ', "-").to_lowercase();
        kept.chars().filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_')).collect()
    };
    read(page).0.lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let mut broken = Vec::new();
    for page in pages() {
        let prose = read(&page).0;
        let links = prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || anchors(&target).iter().any(|own| own == anchor)) {
                broken.push(format!("{}: {link}", page.file_name().unwrap().display()));
            }
        }
    }
    let readme = read(&root().join("README.md")).0;
    let names =
        files("docs", "md").into_iter().map(|page| format!("(docs/{})", page.file_name().unwrap().display()));
    broken.extend(names.filter(|link| !readme.contains(link)).map(|link| format!("README.md lacks {link}")));
    assert!(broken.is_empty(), "{broken:#?}");
}

#[tokio::test]
async fn every_example_configuration_loads_without_a_warning() {
    let examples = files("examples", "yaml").into_iter().map(|file| fs::read_to_string(file).unwrap());
    let blocks = pages().into_iter().flat_map(|page| read(&page).1);
    let blocks = blocks.filter_map(|block| Some(block.strip_prefix("yaml\n")?.to_owned()));
    let mut faults = Vec::new();
    for config in examples.chain(blocks) {
        let names = config.split("${").skip(1).filter_map(|rest| rest.split(['}', ':']).next());
        let variables: Vec<_> = names.map(|name| (name, format!("sk-some-long-value-of-{name}"))).collect();
        let mut site = launch().config(&config);
        for (name, value) in &variables {
            site = site.env(name, value);
        }
        let env_file: String = variables.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        for rest in config.split("env_file: ").skip(1) {
            site.write(rest.split([' ', '\n', ',', '}']).next().unwrap(), &env_file);
        }
        site.write("home/.hermes/profiles/.keep", "");
        let output = site.run(&["check", "--config", "toolyard.yaml"]).await;
        let said = output.stdout + &output.stderr;
        // An excerpt may grant servers that it does not show.
        let warns = said.lines().any(|line| line.starts_with("warning") && !line.contains("no file defines"));
        if output.code != Some(0) || warns {
            faults.push(format!("{config}\n{said}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}
