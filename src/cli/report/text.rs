//! A report for a person at a terminal.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::MAIN_SEPARATOR;

use super::cells::{HEADINGS, PARTIAL};
use super::{FileReport, Report, Row};
use crate::cli::output::{self, count, table};
use crate::cli::unpack::base_name;
use crate::coverage::{Cause, Verdict};
use crate::error::{Printable, some_of};

/// With more files than this, as from a folder, they share one table.
const SHOWN_IN_FULL: usize = 3;
/// How many findings with one fix are spelled out.
const REASONS_SHOWN: usize = 5;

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
        } else {
            blocks.extend(self.files.iter().flat_map(|file| in_full(file, colour)));
        }
        if rows(&self.files).any(|(_, row)| row.is_partial()) {
            blocks.push(PARTIAL.join("\n"));
        }
        if self.files.len() > 1 {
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
        // A name that only one file has says enough, and fits on the line.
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
        let labels = |file: &FileReport| file.gpus.iter().map(|it| file.label(it)).collect();
        let heading: Vec<String> = labels(&self.files[0]);
        if heading.len() > 1 && self.files.iter().all(|file| labels(file) == heading) {
            let mut grid = vec![[heading, vec!["file".to_owned()]].concat()];
            for file in &self.files {
                grid.push(file.gpus.iter().map(Row::brief).chain([name(file)]).collect());
            }
            blocks.push(table(&grid));
            blocks.extend(self.errors_in_grid(name));
            return blocks;
        }
        // Names go last, where a long one pushes nothing else off the screen.
        let lay_out =
            |[gpu, _, runs, driver, error]: [String; 5], name| vec![gpu, runs, driver, error, name];
        let mut cells = vec![lay_out(HEADINGS.map(str::to_owned), "file".to_owned())];
        let mut labelled = Vec::new();
        for (file, row) in rows(&self.files) {
            cells.push(lay_out(row.cells(file), name(file)));
            labelled.push((format!("{} on {}", name(file), row.gpu), row));
        }
        blocks.push(painted(&cells, rows(&self.files).map(|(_, row)| row), colour));
        blocks.extend(findings(labelled, false));
        blocks
    }

    /// A line for each CUDA library, with the files that need it.
    fn needed_libraries(&self) -> Option<String> {
        let mut users = BTreeMap::<&str, BTreeSet<&str>>::new();
        for file in &self.files {
            for library in &file.libraries {
                users.entry(library).or_default().insert(base_name(&file.path));
            }
        }
        let mut rows = vec![vec!["library".to_owned(), "needed by".to_owned()]];
        rows.extend(
            users.iter().map(|(library, files)| vec![library.to_string(), some_of(files, 2)]),
        );
        (!users.is_empty()).then(|| table(&rows))
    }

    /// The grid shows where each error is, so each is explained once, for the largest file.
    fn errors_in_grid(&self, name: impl Fn(&FileReport) -> String) -> Vec<String> {
        let mut seen = HashSet::new();
        let mut failing: Vec<_> = rows(&self.files).filter(|(_, row)| !self.accepts(row)).collect();
        failing.sort_by_key(|(file, _)| std::cmp::Reverse(file.profile.size));
        let examples =
            failing.into_iter().filter(|(_, it)| seen.insert((it.error, it.is_partial())));
        let label = |(file, row)| (format!("{} on {}", name(file), file.label(row)), row);
        findings(examples.map(label).collect(), true)
    }
}

fn rows(files: &[FileReport]) -> impl Iterator<Item = (&FileReport, &Row)> {
    files.iter().flat_map(|file| file.gpus.iter().map(move |row| (file, row)))
}

/// The start that all paths share, up to and with a separator.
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
    if file.has_code && !file.gpus.is_empty() {
        let mut cells = vec![HEADINGS.map(str::to_owned).to_vec()];
        cells.extend(file.gpus.iter().map(|row| row.cells(file).to_vec()));
        blocks.push(painted(&cells, file.gpus.iter(), colour));
    }
    blocks.extend(findings(file.gpus.iter().map(|it| (file.label(it), it)).collect(), true));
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

/// A block for each error and fix, with the rows that it applies to, and one for missing kernels.
fn findings(rows: Vec<(String, &Row)>, with_split: bool) -> Vec<String> {
    let mut groups: Vec<(&Row, Vec<String>)> = Vec::new();
    // Where a file is split by arch, the table's counts say more than one example would.
    let is_split = |row: &Row| row.verdict == Verdict::Partial && row.error == Some(209);
    for (label, row) in rows.iter().filter(|(_, row)| with_split || !is_split(row)) {
        let (Some(reason), None) = (&row.reason, &row.excepted) else { continue };
        let is_host_code = matches!(row.cause, Some(Cause::FunctionTooNew(_)));
        let others = if is_host_code { 0 } else { row.containers.saturating_sub(row.served + 1) };
        let more = if others == 0 { String::new() } else { format!(" (and {others} more)") };
        let line = format!("{label}: {reason}{more}");
        let is_alike = |other: &Row| (other.symptom(), &other.fix) == (row.symptom(), &row.fix);
        match groups.iter_mut().find(|(first, _)| is_alike(first)) {
            Some((_, lines)) => lines.push(line),
            None => groups.push((row, vec![line])),
        }
    }
    let block = |mut lines: Vec<String>, tail: Vec<String>| {
        if lines.len() > REASONS_SHOWN + 1 {
            let hidden = lines.split_off(REASONS_SHOWN).len();
            lines.push(format!("and {hidden} more like these"));
        }
        output::lines(&[lines, tail].concat())
    };
    let mut blocks = Vec::new();
    for (first, lines) in groups {
        let error = first.symptom().map(|symptom| format!("  error: {symptom}"));
        let fix = first.fix.as_ref().map(|fix| format!("  fix: {fix}"));
        blocks.push(block(lines, error.into_iter().chain(fix).collect()));
    }
    let lacks = rows.iter().filter_map(|(label, row)| Some(format!("{label} {}", row.lack()?)));
    blocks.push(block(lacks.collect(), Vec::new()));
    blocks.retain(|block| !block.is_empty());
    blocks
}
