//! A report for a person at a terminal.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::MAIN_SEPARATOR;

use super::cells::{HEADINGS, PARTIAL};
use super::findings::{Finding, failures, lacks};
use super::{FileReport, Report, Row};
use crate::cli::output::{count, grouped, table};
use crate::cli::unpack::base_name;
use crate::coverage::{NvidiaCode, Verdict};
use crate::error::{Printable, some_of};

/// A report on more files than this shows them all in one table.
const SHOWN_IN_FULL: usize = 3;
const NVIDIA_FILES_SHOWN: usize = 4;

impl Report {
    pub fn text(&self, colour: bool) -> String {
        let mut blocks = Vec::new();
        if !self.units.is_empty() {
            let mut rows = vec![["package", "unit", "images"].map(str::to_owned).to_vec()];
            for unit in &self.units {
                rows.push(vec![unit.package.clone(), unit.name.clone(), unit.images.join(" ")]);
            }
            blocks.push(table(&rows));
        }
        if self.files.len() > SHOWN_IN_FULL {
            blocks.extend(self.overview(colour));
            blocks.extend(self.needed_libraries());
            blocks.extend(self.nvidia_note().map(|note| Printable(&note).to_string()));
        } else {
            blocks.extend(self.files.iter().flat_map(|file| in_full(file, colour)));
        }
        let has_partial = rows(&self.files).any(|(_, row)| row.is_partial());
        if has_partial {
            blocks.push(PARTIAL.join("\n"));
        }
        // The paragraphs about an accepted `partial` would otherwise read as a failure.
        if self.files.len() > 1 || (has_partial && self.passed) {
            let passing = self.files.iter().filter(|file| self.passes(file)).count();
            blocks.push(format!("{passing} of {} passed", count(self.files.len(), "file")));
        }
        blocks.join("\n\n")
    }

    fn overview(&self, colour: bool) -> Vec<String> {
        let folder = common_folder(&self.files);
        let mut homes: HashMap<&str, HashSet<&str>> = HashMap::new();
        for FileReport { path, .. } in &self.files {
            homes.entry(base_name(path)).or_default().insert(path);
        }
        // A unique file name is enough to identify the file, and is shorter than its path.
        let name = |FileReport { path, .. }: &FileReport| match homes[base_name(path)].len() {
            1 => base_name(path).to_owned(),
            _ => path[folder.len()..].to_owned(),
        };
        let mut premises: Vec<String> = self.files.iter().map(FileReport::premise).collect();
        premises.retain(|premise| !premise.is_empty());
        premises.dedup();
        let place = if folder.is_empty() { String::new() } else { format!(" under {folder}") };
        let title = count(self.files.len(), "file") + &place + &premises.concat();
        let mut blocks = vec![Printable(&title).to_string()];
        if rows(&self.files).next().is_none() {
            let cells: Vec<_> = self.files.iter().map(|it| vec![name(it), it.contents()]).collect();
            blocks.push(table(&cells));
            return blocks;
        }
        let names: Vec<String> = self.files.iter().map(name).collect();
        let mut findings = Vec::new();
        for (file, name) in self.files.iter().zip(&names) {
            findings.extend(file.gpus.iter().map(|row| Finding { name: Some(name), file, row }));
        }
        // An accepted `partial` needs no paragraph, since the table shows its counts.
        let failing = Vec::from_iter(findings.iter().copied().filter(|it| !self.accepts(it.row)));
        let labels = |file: &FileReport| file.gpus.iter().map(|it| file.label(it)).collect();
        let heading: Vec<String> = labels(&self.files[0]);
        if heading.len() > 1 && self.files.iter().all(|file| labels(file) == heading) {
            let mut grid = vec![[heading, vec!["file".to_owned()]].concat()];
            for file in &self.files {
                grid.push(file.gpus.iter().map(Row::brief).chain([name(file)]).collect());
            }
            blocks.push(table(&grid));
            blocks.extend(failures(&failing));
            return blocks;
        }
        // File names are the last column, so that a long name pushes nothing else off the screen.
        let lay_out =
            |[gpu, _, runs, driver, error]: [String; 5], name| vec![gpu, runs, driver, error, name];
        let mut cells = vec![lay_out(HEADINGS.map(str::to_owned), "file".to_owned())];
        for (file, row) in rows(&self.files) {
            cells.push(lay_out(row.cells(file), name(file)));
        }
        blocks.push(painted(&cells, rows(&self.files).map(|(_, row)| row), colour));
        blocks.extend(failures(&failing).into_iter().chain(lacks(&findings)));
        blocks
    }

    /// The CUDA libraries, with the files that need them. Libraries with the same users share a line.
    fn needed_libraries(&self) -> Option<String> {
        let mut users = BTreeMap::<&str, BTreeSet<&str>>::new();
        for file in &self.files {
            for library in &file.libraries {
                users.entry(library).or_default().insert(base_name(&file.path));
            }
        }
        let mut rows = vec![vec!["library".to_owned(), "needed by".to_owned()]];
        for (files, libraries) in grouped(users.iter().map(|(library, files)| (files, *library))) {
            rows.push(vec![libraries.join(" "), some_of(files, 2)]);
        }
        (!users.is_empty()).then(|| table(&rows))
    }

    /// Names the files for which NVIDIA's rule was used.
    pub fn nvidia_note(&self) -> Option<String> {
        let files = self.files.iter().filter(|file| file.nvidia.is_some());
        let names: BTreeSet<&str> = files.map(|file| base_name(&file.path)).collect();
        let (rule, files) = (NvidiaCode::RULE, some_of(&names, NVIDIA_FILES_SHOWN));
        (!names.is_empty())
            .then(|| format!("The rule for NVIDIA's libraries, {rule}, was used for {files}."))
    }
}

fn rows(files: &[FileReport]) -> impl Iterator<Item = (&FileReport, &Row)> {
    files.iter().flat_map(|file| file.gpus.iter().map(move |row| (file, row)))
}

/// The longest prefix that all paths share and that ends in a separator.
fn common_folder(files: &[FileReport]) -> &str {
    let first = &files[0].path;
    let starts = first.rmatch_indices(['/', '!', MAIN_SEPARATOR]).map(|(at, _)| &first[..=at]);
    let mut shared = starts.filter(|start| files.iter().all(|file| file.path.starts_with(start)));
    shared.next().unwrap_or_default()
}

fn in_full(file: &FileReport, colour: bool) -> Vec<String> {
    let title = file.path.clone() + &file.premise();
    let mut blocks = vec![format!("{}\n  {}", Printable(&title), file.contents())];
    if !file.libraries.is_empty() {
        blocks[0] += &format!("\n  needs {}", Printable(&file.libraries.join(" ")));
    }
    if let Some(note) = file.nvidia_note() {
        blocks[0] += &format!("\n  {}", Printable(&note));
    }
    if file.has_kernels() && !file.gpus.is_empty() {
        let mut cells = vec![HEADINGS.map(str::to_owned).to_vec()];
        cells.extend(file.gpus.iter().map(|row| row.cells(file).to_vec()));
        blocks.push(painted(&cells, file.gpus.iter(), colour));
    }
    let findings = Vec::from_iter(file.gpus.iter().map(|row| Finding { name: None, file, row }));
    blocks.extend(failures(&findings).into_iter().chain(lacks(&findings)));
    blocks
}

/// `cells` has a line of headings, and then a line for each of `rows`.
fn painted<'a>(cells: &[Vec<String>], rows: impl Iterator<Item = &'a Row>, colour: bool) -> String {
    let styles = rows.map(|row| match row.verdict {
        _ if row.excepted.is_some() => "2",
        Verdict::Runs(_) => "32",
        Verdict::Exempt => "2",
        Verdict::Partial | Verdict::Unknown => "33",
        Verdict::Nothing => "31",
    });
    let paint = |(line, style): (&str, &str)| {
        if colour { format!("\x1b[{style}m{line}\x1b[0m") } else { line.to_owned() }
    };
    table(cells)
        .lines()
        .zip(["1"].into_iter().chain(styles))
        .map(paint)
        .collect::<Vec<_>>()
        .join("\n")
}
