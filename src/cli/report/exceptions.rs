//! Applying a policy's exceptions to a report.

use super::{Problem, Report, Row};
use crate::cli::policy::{Exception, Policy};
use crate::error::{Code, Error};

impl Report {
    pub fn apply(&mut self, policy: &Policy) {
        for Exception { files, reason, gpus } in &policy.exceptions {
            let mut is_used = false;
            for file in self.files.iter_mut().filter(|file| files.matches(&file.path)) {
                is_used = true;
                let is_meant =
                    |row: &&mut Row| gpus.as_ref().is_none_or(|it| it.contains(&row.gpu));
                for row in file.gpus.iter_mut().filter(is_meant) {
                    row.excepted = Some(reason.clone());
                }
            }
            if !is_used {
                let (glob, origin) = (&files.glob, &files.origin);
                self.warnings.push(format!("{origin}: the exception `{glob}` matches no file"));
            }
        }
        for files in &policy.any_of {
            let allow_partial = self.allow_partial;
            let mut group: Vec<_> =
                self.files.iter_mut().filter(|it| files.matches(&it.path)).collect();
            let Some(deployments) = group.first().map(|file| file.gpus.len()) else {
                let what = format!("no file with device code matches `{}`", files.glob);
                let error = Error::new(Code::CoverageGap, what).at(&files.origin);
                self.problems
                    .push(Problem(error.help("correct the glob, or remove this `any-of`")));
                continue;
            };
            for at in 0..deployments {
                let runs = |row: &Row| row.excepted.is_none() && row.passes(allow_partial);
                let Some(chosen) = group.iter().find(|file| runs(&file.gpus[at])) else { continue };
                let reason =
                    format!("{} runs instead", crate::cli::unpack::base_name(&chosen.path));
                // A file that could not be read is not a variant for other GPUs.
                for file in group.iter_mut().filter(|file| file.problem.is_none()) {
                    if !file.gpus[at].passes(allow_partial) {
                        file.gpus[at].excepted = Some(reason.clone());
                    }
                }
            }
        }
        if !self.files.is_empty() && self.files.iter().all(|file| file.is_excepted()) {
            let error = Error::new(Code::CoverageGap, "the policy excepts every file");
            self.problems.push(Problem(error.help("narrow the globs in `[[except]]`")));
        }
    }
}
