//! The options that are passed on to `cargo build`.

use std::ffi::OsString;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

/// Each option's name, short form, value name (if it takes a value) and help text.
const OPTIONS: [(&str, Option<char>, Option<&str>, &str); 29] = [
    ("manifest-path", None, Some("PATH"), "The package's Cargo.toml"),
    ("package", Some('p'), Some("SPEC"), "Build this package"),
    ("workspace", None, None, "Build every package of the workspace"),
    ("exclude", None, Some("SPEC"), "Leave this package out"),
    ("lib", None, None, "Build the library"),
    ("bins", None, None, "Build every binary"),
    ("bin", None, Some("NAME"), "Build this binary"),
    ("examples", None, None, "Build every example"),
    ("example", None, Some("NAME"), "Build this example"),
    ("tests", None, None, "Build every test"),
    ("test", None, Some("NAME"), "Build this test"),
    ("benches", None, None, "Build every benchmark"),
    ("bench", None, Some("NAME"), "Build this benchmark"),
    ("all-targets", None, None, "Build the library and every binary, example, test and benchmark"),
    ("features", Some('F'), Some("LIST"), "Turn these features on"),
    ("all-features", None, None, "Turn every feature on"),
    ("no-default-features", None, None, "Leave the default features off"),
    ("release", Some('r'), None, "Build with the release profile"),
    ("profile", None, Some("NAME"), "Build with this profile"),
    ("target", None, Some("TRIPLE"), "Build for this platform"),
    ("target-dir", None, Some("DIR"), "Build in this folder"),
    ("jobs", Some('j'), Some("N"), "Run this many jobs at once"),
    ("config", None, Some("KEY=VALUE"), "Override Cargo's configuration"),
    ("locked", None, None, "Leave Cargo.lock as it is"),
    ("offline", None, None, "Use no network"),
    ("frozen", None, None, "Both --locked and --offline"),
    ("ignore-rust-version", None, None, "Ignore `rust-version`"),
    ("quiet", Some('q'), None, "Hide Cargo's progress"),
    ("verbose", Some('v'), None, "Show what Cargo runs"),
];

/// The options that `cargo metadata` needs too, to find the same packages.
const FOR_METADATA: [&str; 5] = ["manifest-path", "config", "locked", "offline", "frozen"];

#[derive(Debug)]
pub(super) struct CargoOptions(Vec<(&'static str, Option<OsString>)>);

impl CargoOptions {
    pub fn for_build(&self) -> Vec<OsString> {
        self.words(|_| true)
    }

    pub fn for_metadata(&self) -> Vec<OsString> {
        self.words(|name| FOR_METADATA.contains(&name))
    }

    /// The options that select packages.
    pub fn for_selection(&self) -> Vec<OsString> {
        self.words(|name| {
            FOR_METADATA.contains(&name) || ["package", "workspace", "exclude"].contains(&name)
        })
    }

    pub fn target(&self) -> Option<&str> {
        self.0.iter().find(|(name, _)| *name == "target")?.1.as_ref()?.to_str()
    }

    fn words(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<OsString> {
        let word = |(name, value): &(&str, Option<OsString>)| {
            let mut word = OsString::from(format!("--{name}"));
            word.extend(value.iter().flat_map(|value| ["=".as_ref(), value.as_os_str()]));
            word
        };
        self.0.iter().filter(|(name, _)| is_wanted(name)).map(word).collect()
    }
}

impl clap::Args for CargoOptions {
    fn augment_args(command: Command) -> Command {
        command.args(OPTIONS.map(|(name, short, value, help)| {
            let arg = Arg::new(name).long(name).short(short).help(help).conflicts_with("paths");
            let arg = arg.help_heading("Passed to `cargo build`");
            match value {
                Some(value) => arg
                    .value_name(value)
                    .value_parser(value_parser!(OsString))
                    .action(ArgAction::Append),
                None => arg.action(ArgAction::SetTrue).overrides_with(name),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for CargoOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for (name, _, value, _) in OPTIONS {
            if value.is_some() {
                let values = matches.get_many::<OsString>(name).into_iter().flatten();
                given.extend(values.map(|value| (name, Some(value.clone()))));
            } else {
                given.extend(matches.get_flag(name).then_some((name, None)));
            }
        }
        Ok(CargoOptions(given))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|options| *self = options)
    }
}
