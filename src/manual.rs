//! The first pages of the manual. The others are in the crate's
//! [`docs` folder](https://docs.rs/crate/fatbin/latest/source/docs/).

/// Shows a page of docs/. The page links to the others by reference, and since the first definition of
/// a reference wins, these replace its relative paths.
macro_rules! page {
    ($name:ident) => {
        #[doc = "[Concepts]: crate::manual::concepts"]
        #[doc = "[tutorial]: crate::manual::tutorial"]
        #[doc = "[Manifest keys]: crate::manual::keys"]
        #[doc = in_source!("Bindings", "bindings.md")]
        #[doc = in_source!("Launch limits", "launches.md")]
        #[doc = in_source!("Publish a library", "publish-a-library.md")]
        #[doc = in_source!("Ship an application", "ship-an-application.md")]
        #[doc = in_source!("Ship prebuilt files", "ship-prebuilt-files.md")]
        #[doc = in_source!("Verdicts", "verdicts.md")]
        #[doc = in_source!("Whole programs", "whole-program.md")]
        #[doc = ""]
        #[doc = include_str!(concat!("../docs/", stringify!($name), ".md"))]
        pub mod $name {}
    };
}

macro_rules! in_source {
    ($label:literal, $file:literal) => {
        concat!("[", $label, "]: https://docs.rs/crate/fatbin/latest/source/docs/", $file)
    };
}

page!(tutorial);
page!(concepts);
page!(keys);
