//! What `nvcc --dryrun` prints: the variables that it sets, and the commands that it would run.

use super::flags;
use super::shell::{self, Words};

#[derive(Debug, Default)]
pub(crate) struct DryRun {
    /// The environment variables that nvcc sets for its tools, in order.
    pub variables: Vec<(String, String)>,
    pub commands: Vec<Words>,
    /// nvcc's own warnings.
    pub messages: String,
}

impl DryRun {
    pub fn parse(text: &str) -> Self {
        let mut dry_run = DryRun::default();
        for line in text.lines() {
            let Some(line) = line.strip_prefix("#$ ") else {
                dry_run.messages.extend([line, "\n"]);
                continue;
            };
            let is_name = |name: &str| name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
            if let Some((name, value)) = line.split_once('=').filter(|(name, _)| is_name(name)) {
                dry_run.variables.push((name.to_owned(), value.to_owned()));
                continue;
            }
            // On Windows, a command that starts with a quote is wrapped in another pair for cmd.
            let wrapped = line.strip_prefix('"').filter(|rest| rest.starts_with('"'));
            let line = wrapped.and_then(|rest| rest.trim_end().strip_suffix('"')).unwrap_or(line);
            dry_run.commands.push(shell::split(without_capture(line), &dry_run.variables));
        }
        dry_run
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn include_dirs(&self) -> Vec<String> {
        ["INCLUDES", "SYSTEM_INCLUDES"].map(|name| self.values(name, &["-isystem", "-I"])).concat()
    }

    pub fn library_dirs(&self) -> Vec<String> {
        self.values("LIBRARIES", &["-L"])
    }

    fn values(&self, variable: &str, options: &[&str]) -> Vec<String> {
        let line = self.variable(variable).unwrap_or_default().replace("/LIBPATH:", "-L");
        let flags = flags::parse(shell::split(&line, &[]).words);
        flags::values(&flags, options).into_iter().map(str::to_owned).collect()
    }
}

/// Removes the redirections from a command. With `--threads` among the user's flags, nvcc sends
/// each step's output to temporary files.
fn without_capture(line: &str) -> &str {
    let capture = line.trim_end().ends_with("_stderr").then(|| line.rsplit_once(" > ")).flatten();
    capture.filter(|(_, files)| files.contains("tmpxft_")).map_or(line, |(command, _)| command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_are_read_quoted_or_not_and_as_windows_prints_them() {
        let dry_run = r#"#$ INCLUDES="-I/my cuda/include"
#$ SYSTEM_INCLUDES="-isystem" "/my cuda/include/cccl"
#$ LIBRARIES=  -L/usr/lib "/LIBPATH:C:\Program Files\CUDA\bin/../lib/x64"
#$ gcc -DINCLUDES=-I/wrong -L/wrong"#;
        let dry_run = DryRun::parse(dry_run);
        assert_eq!(dry_run.include_dirs(), ["/my cuda/include", "/my cuda/include/cccl"]);
        assert_eq!(dry_run.library_dirs(), ["/usr/lib", r"C:\Program Files\CUDA\bin/../lib/x64"]);
    }
}
