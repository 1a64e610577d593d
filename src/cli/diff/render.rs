//! A difference as text and as Markdown.

use std::collections::{BTreeMap, BTreeSet};

use super::compare::{ChangeKind, Difference};
use crate::cli::output::{bytes, count, table};
use crate::cli::report::escape;
use crate::cli::unpack::base_name;
use crate::error::{Printable, some_of};

const SHOWN: usize = 5;

impl Difference {
    pub fn text(&self) -> String {
        let title = format!("{} -> {}", self.old.path, self.new.path);
        let rows: Vec<_> = self.rows().into_iter().map(Vec::from).collect();
        format!("{}\n\n{}\n\n{}", Printable(&title), table(&rows), self.conclusion())
    }

    pub fn markdown(&self) -> String {
        let line = |row: [String; 2]| format!("| {} |\n", row.map(|it| escape(&it)).join(" | "));
        let rows: String = self.rows().into_iter().map(line).collect();
        let (old, new, conclusion) =
            (escape(&self.old.path), escape(&self.new.path), self.conclusion());
        format!("### {old} to {new}\n\n| Change | Where |\n| --- | --- |\n{rows}\n**{conclusion}**")
    }

    fn conclusion(&self) -> &'static str {
        match self.passed {
            true => "No GPU is lost, and none needs a newer driver.",
            false => "Some machines that ran the old build will not run the new one.",
        }
    }

    fn rows(&self) -> Vec<[String; 2]> {
        let mut by_place = BTreeMap::<_, BTreeSet<_>>::new();
        for change in &self.changes {
            let place = change.kernel.as_deref().unwrap_or(base_name(&change.file));
            by_place.entry((change.kind, &change.file, place)).or_default().insert(change.gpu);
        }
        let mut by_gpus = BTreeMap::<_, Vec<&str>>::new();
        for ((kind, _, place), gpus) in by_place {
            by_gpus.entry((kind, gpus)).or_default().push(place);
        }
        let mut rows = Vec::new();
        for ((kind, gpus), mut places) in by_gpus {
            let change = match kind {
                ChangeKind::Lost => "lost".to_owned(),
                ChangeKind::NewerDriver { from, to } => {
                    format!("needs a CUDA {to} driver, was {from}")
                }
                ChangeKind::NowPartial => "lost in part".to_owned(),
                ChangeKind::NowJit => "SASS became JIT".to_owned(),
                ChangeKind::FewerThreads { from, to } => {
                    format!("fewer threads: at most {to} a block, was {from}")
                }
                ChangeKind::MoreStack { from, to } => format!("more stack: {to} bytes, was {from}"),
                ChangeKind::NowSass => "JIT became SASS".to_owned(),
                ChangeKind::Gained => "gained".to_owned(),
            };
            places.retain(|place| !place.is_empty());
            let place = if places.is_empty() { "" } else { " in " };
            let gpus: Vec<String> = gpus.iter().map(ToString::to_string).collect();
            rows.push([change, format!("{}{place}{}", gpus.join(", "), some_of(&places, SHOWN))]);
        }
        if !self.lost_kernels.is_empty() {
            let change = format!("{} lost", count(self.lost_kernels.len(), "kernel"));
            rows.push([change, some_of(&self.lost_kernels, SHOWN)]);
        }
        let nvidias = self.old.nvidia_files.iter().chain(&self.new.nvidia_files);
        let nvidias = BTreeSet::from_iter(nvidias.map(|path| base_name(path)));
        if !nvidias.is_empty() {
            rows.push([
                "judged by the rule for NVIDIA's libraries".to_owned(),
                some_of(&nvidias, SHOWN),
            ]);
        }
        let sizes = format!("{}, was {}", bytes(self.new.size), bytes(self.old.size));
        rows.push(["device code".to_owned(), sizes]);
        rows
    }
}
