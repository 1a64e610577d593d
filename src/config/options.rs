//! The `flags`, `include` and `defines` keys, and the values that they refuse.
//!
//! nvcc pastes its arguments into shell commands, so text that a shell would act on is refused here.

use std::path::{Path, PathBuf};

use super::document::{Node, Value, invalid};
use super::headers::{Fetch, Headers};
use crate::error::{Error, Result, Sourced};
use crate::sys::Env;
use crate::toolkit::flags::{self, Flag, forwards};
use crate::toolkit::shell::{self, check_path, is_special_in_quotes};

/// What a package or a unit adds to nvcc's command line.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub flags: Vec<Sourced<String>>,
    /// Absolute, or relative to the package.
    pub include: Vec<Sourced<PathBuf>>,
    /// The tables in `include`, each with the index in `include` at which its folder belongs.
    pub headers: Vec<(usize, Headers)>,
    /// `NAME` or `NAME=VALUE`.
    pub defines: Vec<Sourced<String>>,
}

/// Groups of nvcc options that would make the output differ from the plan, each with the advice to
/// give instead.
const RESERVED: [(&str, &str); 6] = [
    (
        "-dlto --dlink-time-opt",
        "remove it: nvcc takes it only with `-arch` or `code=lto_NN`, and fatbin names each image so that it can verify them",
    ),
    (
        "-optf --options-file",
        "write the file's options in `flags`, so that they are checked and watched",
    ),
    (
        "-arch --gpu-architecture -code --gpu-code -gencode --generate-code",
        "list the architecture in `archs`, so that it is checked",
    ),
    (
        "-rdc --relocatable-device-code -dc --device-c -dlink --device-link",
        "set `rdc = true` on the library",
    ),
    (
        "-c --compile -dw --device-w -ptx --ptx -cubin --cubin -fatbin --fatbin -cuda --cuda -optix-ir --optix-ir \
         -ltoir --ltoir -E --preprocess -lib --lib -link --link -run --run -dryrun --dryrun -o --output-file \
         -odir --output-directory",
        "remove it: a unit under `libs` becomes a static library, and one under `modules` fatbins",
    ),
    (
        "-M -MM -MD -MMD -MF -MT -MP --generate-dependencies --generate-nonsystem-dependencies \
         --generate-dependencies-with-compile --generate-nonsystem-dependencies-with-compile --dependency-output",
        "remove it: headers are tracked already",
    ),
];

impl Options {
    /// Reads `node` if its key is `flags`, `include` or `defines`, and returns whether it was.
    /// Folders are relative to `base`.
    pub(super) fn read(&mut self, node: &Node, base: &Path) -> Result<bool> {
        let owned = |text: Sourced<&str>| text.origin.of(text.value.to_owned());
        match (node.key.value.as_str(), &node.value) {
            ("flags", _) => {
                self.flags.extend(node.texts("[\"--use_fast_math\"]")?.into_iter().map(owned))
            }
            ("include", _) => {
                for item in node.items() {
                    self.read_folder(item, base)?;
                }
            }
            ("defines", Value::Table(entries)) => {
                for entry in entries {
                    self.defines.push(entry.origin.of(define(entry)?));
                }
            }
            ("defines", _) => {
                self.defines.extend(node.texts("[\"FAST\", \"TILE=16\"]")?.into_iter().map(owned))
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn read_folder(&mut self, item: &Node, base: &Path) -> Result<()> {
        if let Value::Table(_) = item.value {
            self.headers.push((self.include.len(), Headers::read(item)?));
        } else {
            for folder in item.paths("[\"cuda/include\"]")? {
                self.include.push(folder.origin.of(base.join(folder.value)));
            }
        }
        Ok(())
    }

    /// Finds the folder of each `git` or `env` table, and inserts it into `include`. `on_missing`
    /// decides whether a folder that cannot be found is an error.
    pub fn locate_headers(
        &mut self,
        env: &Env,
        package_dir: &Path,
        fetch: Fetch,
        on_missing: impl Fn(Error) -> Result<()>,
    ) -> Result<()> {
        while let Some((position, headers)) = self.headers.pop() {
            match headers.locate(env, package_dir, fetch) {
                Ok(folder) => self.include.insert(position, folder),
                Err(error) => on_missing(error)?,
            }
        }
        self.check(package_dir)
    }

    pub fn extend(&mut self, more: &Options) {
        self.flags.extend_from_slice(&more.flags);
        let before = self.include.len();
        self.headers
            .extend(more.headers.iter().map(|(at, headers)| (before + at, headers.clone())));
        self.include.extend_from_slice(&more.include);
        self.defines.extend_from_slice(&more.defines);
    }

    /// Whether the flags give the host code a level of optimisation, through nvcc or directly.
    pub fn sets_host_optimisation(&self) -> bool {
        self.parsed_flags().iter().any(|flag| match &*flag.option {
            // `-Ofc` and `-Ofast-compile` are about device code.
            "-O" => !flag.value.starts_with('f'),
            "-Xcompiler" => (flag.value.split([',', ' ', '"']))
                .any(|word| word.starts_with("-O") || word.starts_with("--optimize")),
            _ => false,
        })
    }

    /// Whether the flags, or nvcc's variables, say how images are stored.
    pub fn sets_compression(&self, env: &Env) -> bool {
        let words = Vec::from_iter(self.flags.iter().map(|flag| flag.value.clone()));
        flags::with_variables(env, &words).iter().any(|flag| {
            let is_for_fatbinary = matches!(&*flag.option, "-Xfatbin" | "--fatbin-options");
            let text = if is_for_fatbinary { &flag.value } else { &flag.option };
            text.contains("-compress") || text.contains("-concat")
        })
    }

    /// The flags as options with values. Each one's `words` are indices into `flags`.
    pub fn parsed_flags(&self) -> Vec<Flag> {
        flags::parse(self.flags.iter().map(|flag| &flag.value))
    }

    /// Whether the flags let device code call functions that the program links in at run time.
    pub fn leaves_functions_undefined(&self) -> bool {
        self.flags.iter().any(|flag| matches!(&*flag.value, "-ewp" | "--extensible-whole-program"))
    }

    /// Refuses what nvcc would misread, and what belongs in another key.
    pub fn check(&self, package_dir: &Path) -> Result<()> {
        for flag in self.parsed_flags() {
            check_flag(&flag.option, &self.flags[flag.words])?;
        }
        self.defines.iter().try_for_each(check_define)?;
        for Sourced { value: folder, origin } in &self.include {
            check_path(folder).map_err(|error| error.at(origin))?;
            let name = folder.to_string_lossy();
            if name.contains('\'') {
                let what = format!(
                    "nvcc cannot use the include folder `{name}`, because it has an apostrophe"
                );
                return Err(invalid(what, origin).help("rename it, or name it through a symlink"));
            }
            if !package_dir.join(folder).is_dir() {
                return Err(invalid(format!("the include folder `{name}` does not exist"), origin)
                    .help("correct the path, which starts from the folder of Cargo.toml"));
            }
        }
        Ok(())
    }
}

fn define(entry: &Node) -> Result<String> {
    let name = &entry.key.value;
    match &entry.value {
        Value::Bool(true) => Ok(name.clone()),
        Value::Bool(false) => {
            Err(invalid(format!("`{name} = false` could mean undefined or 0"), &entry.origin)
                .help(format!("write `{name} = 0`, or leave it out")))
        }
        _ => Ok(format!("{name}={}", entry.text("16")?.value)),
    }
}

/// Checks one flag. `words` holds the option, then its value if that is a separate word. A value is
/// never treated as an option, even if it looks like one.
fn check_flag(option: &str, words: &[Sourced<String>]) -> Result<()> {
    let is_define = option == "-D";
    // nvcc quotes a define for the shell, but may pass other values with no quotes at all.
    let is_special = |c: &char| is_special_in_quotes(*c) || (!is_define && ";&|<>".contains(*c));
    for Sourced { value: word, origin } in words {
        if let Some(c) = word.chars().find(is_special) {
            let error = shell::refuse("the flag", word, c).at(origin);
            return Err(error.help("compute the value in the build script instead"));
        }
    }
    let blank = words.iter().find(|word| word.value.trim().is_empty() && !forwards(option));
    let Sourced { value: flag, origin } = blank.unwrap_or(&words[0]);
    let name = flag.split('=').next().unwrap_or_default().trim();
    let first_word = name.split_whitespace().next().unwrap_or_default();
    if let Some((_, help)) =
        RESERVED.iter().find(|(names, _)| names.split(' ').any(|reserved| reserved == first_word))
    {
        return Err(invalid(format!("`{flag}` cannot be used in `flags`"), origin).help(*help));
    }
    let takes_spaces = is_define || flag.starts_with("-I") || !flag.starts_with('-');
    if flag.trim().is_empty()
        || (!takes_spaces && (name != first_word || (flag.contains(" -") && !forwards(name))))
    {
        let words: Vec<String> =
            flag.split_whitespace().map(|word| format!("\"{word}\"")).collect();
        return Err(invalid(format!("the flag \"{flag}\" is not one argument"), origin)
            .help(format!("give each argument its own string: `[{}]`", words.join(", "))));
    }
    Ok(())
}

fn check_define(Sourced { value: define, origin }: &Sourced<String>) -> Result<()> {
    let name = define.split(['=', '(']).next().unwrap_or_default();
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_word || name.chars().next().is_none_or(|first| first.is_ascii_digit()) {
        return Err(invalid(format!("`{name}` is not a macro name"), origin)
            .help("write `NAME` or `NAME=VALUE`, without `-D`"));
    }
    match define.chars().find(|&c| is_special_in_quotes(c)) {
        Some(c) => Err(shell::refuse("the define", define, c)
            .at(origin)
            .help("define this macro in a header")),
        None => Ok(()),
    }
}
