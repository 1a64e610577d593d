//! `--with`: the libraries that are installed beside nvcc.

use std::path::Path;

use crate::error::{Code, Error, Origin, Result, listed};
use crate::toolkit::{PRODUCTS, Product};

/// Takes the name of any of a product's libraries, as `link` does.
pub(super) fn parse(names: &[String]) -> Result<Vec<&'static Product>> {
    let product = |name: &String| {
        let known = || PRODUCTS.iter().find(|product| product.name.eq_ignore_ascii_case(name));
        Product::of_library(name).or_else(known).ok_or_else(|| {
            Error::new(Code::ConfigInvalid, format!("there is no library `{name}` to install"))
                .at(&Origin::Option("--with"))
                .help(format!(
                    "the libraries are {}",
                    listed(PRODUCTS.iter().map(|it| it.name), "and")
                ))
        })
    };
    names.iter().map(product).collect()
}

/// The products of which the toolkit in `folder` has a library to link.
pub(super) fn installed(folder: &Path) -> Vec<&'static Product> {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten();
    let product = |file: walkdir::DirEntry| {
        let name = file.file_name().to_str()?;
        let unix = name.strip_prefix("lib").and_then(|rest| Some(rest.split_once(".so")?.0));
        Product::of_library(unix.or(name.strip_suffix(".lib"))?)
    };
    let found: Vec<_> = files.filter_map(product).collect();
    PRODUCTS.iter().filter(|product| found.contains(product)).collect()
}
