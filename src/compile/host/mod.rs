//! What a library's host code does with kernels: the [`HostFacts`] of one source.
//!
//! The facts come from the code that cudafe++ and cicc write for the host compiler. fatbin inserts
//! markers into that code, and reads which of them reach the object file. When fatbin runs nvcc's
//! steps itself, most markers go into the real compilation. After a plain nvcc call, they need a
//! second compilation, whose object is thrown away.

pub(super) mod guess;
mod opt_ins;
mod probe;
mod sites;
mod stubs;
pub(super) mod text;
mod unregistered;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

pub(crate) use opt_ins::sets_attributes;
use probe::{Probe, Proved, Remaining, Suspect};
use sites::Site;
use stubs::Stub;
pub(super) use stubs::registrations;

use super::cached_job::CachedJob;
use super::{quote, signatures};
use crate::arch::{Callee, ConstantLaunch, FileFacts, HostFacts, Image, ImageKind};
use crate::coverage::{Fit, Launch, LoadedKernel, source_name, unqualified};
use crate::error::Result;
use crate::read::{Binary, HostObject};
use crate::sys::files;
use crate::toolkit::Compiler;

/// The suffix of cudafe++'s output file.
pub(super) const HOST_CODE: &str = ".cudafe1.cpp";
/// The file name of the object from the second compilation.
pub(super) const COPY: &str = "fatbin-copy.o";

const UNKNOWN_HOST_CODE: &str = "this toolkit writes host code that fatbin does not know";

/// Runs the host compiler again with more flags, and gives the object or says why there is none.
pub(super) type Recompile<'a> = dyn Fn(&[&str]) -> Result<Result<Vec<u8>, String>> + 'a;

/// The host code of a source whose object has been compiled.
pub(super) struct HostCode<'a> {
    pub cached: &'a CachedJob<'a>,
    /// cudafe++'s output. It and the stubs beside it may be overwritten.
    pub path: &'a Path,
    pub object: &'a Path,
    /// The object was compiled from files that [`mark_host_code`] and [`mark_stubs`] had written.
    pub is_marked: bool,
    pub recompile: &'a Recompile<'a>,
}

pub(super) fn mark_host_code(code: &[u8]) -> Vec<u8> {
    unregistered::with_markers(code)
}

/// Inserts the markers for parameter sizes into cicc's stubs. `ptx` is from the same run of cicc.
pub(super) fn mark_stubs(code: &[u8], ptx: Option<&Image>) -> Vec<u8> {
    text::edited(code, stubs::markers(&stubs::parse(&text::ascii(code)), ptx))
}

/// The warning for a source whose host code could not be checked.
pub(super) fn unchecked(source: &str, reason: &str) -> String {
    format!(
        "`{source}` was not checked for unregistered launches, launch limits and the sizes of parameters, because {reason}"
    )
}

/// Runs a host compiler command that writes `object`. The result is what a [`Recompile`] returns.
pub(super) fn compile_copy(
    compiler: &Compiler,
    command: &mut Command,
    object: &Path,
) -> Result<Result<Vec<u8>, String>> {
    let finished = compiler.run(command)?;
    if !finished.status.success() {
        return Ok(Err(format!(
            "its host code fails to compile again:\n{}",
            quote(&finished.text())
        )));
    }
    let is_only_checked = command.get_args().any(|arg| arg == "-fsyntax-only");
    Ok(Ok(if is_only_checked { Vec::new() } else { files::read(object)? }))
}

impl HostCode<'_> {
    /// The facts, and a warning if some are missing.
    pub fn facts(&self) -> Result<(FileFacts, Option<String>)> {
        let (object, mut facts) = (files::read(self.object)?, HostFacts::default());
        if self.is_marked {
            read_markers(&object, &mut facts);
        }
        let mut signatures = Default::default();
        if self.cached.job.reads_signatures {
            let is_system = &|file: &str| self.cached.is_system(file);
            signatures = signatures::of_host_code(self.path, &object, is_system, self.recompile)?;
        }
        let failure = self.add_facts(&object, &mut facts)?.err();
        Ok((
            FileFacts { host: facts, signatures, ..FileFacts::default() },
            failure.map(|reason| unchecked(&self.cached.job.name(), &reason)),
        ))
    }

    /// Fills in `facts`. The inner error is the reason why some facts could not be found.
    fn add_facts(&self, object: &[u8], facts: &mut HostFacts) -> Result<Result<(), String>> {
        let stubs_path = self.path.with_extension("stub.c");
        let (mut code, mut stub_code) = (files::read(self.path)?, files::read(&stubs_path)?);
        let mut lacks_markers = false;
        if !self.is_marked {
            let ptx = first_image(&self.path.with_extension("").with_extension("ptx"));
            let lengths = (code.len(), stub_code.len());
            (code, stub_code) = (mark_host_code(&code), mark_stubs(&stub_code, ptx.as_ref()));
            lacks_markers = stub_code.len() != lengths.1
                || (code.len() != lengths.0 && unregistered::may_launch_null(object));
        }
        let (stub_text, imports) = (text::ascii(&stub_code), undefined_symbols(object));
        let (stubs, sites) = (stubs::parse(&stub_text), sites::launches(&code));
        let is_setting = imports.iter().any(|symbol| sets_attributes(symbol));
        let setters = if is_setting { opt_ins::setters(&code) } else { Vec::new() };
        facts.opt_ins = opt_ins::by_kernel(&setters);
        let suspects = self.suspects(&sites, &stubs, &imports)?;
        if lacks_markers || !suspects.is_empty() {
            let compile = |probe: &Probe<'_>| {
                let [of_code, of_stubs] = probe.edits(stub_code.len());
                files::write(self.path, &text::edited(&code, of_code))?;
                files::write(&stubs_path, &text::edited(&stub_code, of_stubs))?;
                (self.recompile)(if suspects.is_empty() { &[] } else { probe::FLAGS })
            };
            let mut probe = Probe::new(&code, &suspects, &setters, &stubs);
            let mut copy = compile(&probe)?;
            // A call may be to the user's own overload, which the probe's function cannot replace.
            if copy.is_err() && probe.drop_opt_ins() {
                copy = compile(&probe)?;
            }
            let copy = match copy {
                Ok(copy) => copy,
                Err(reason) => return Ok(Err(reason)),
            };
            if !self.is_marked {
                read_markers(&copy, facts);
            }
            let remaining = Remaining(undefined_symbols(&copy));
            let own = |at: usize| {
                (Callee::Own(stubs[at].symbol.to_owned()), probe.opted_in(at, &remaining))
            };
            for (site, Proved { block, shared, kernels }) in probe.launches(&remaining) {
                let callees = match kernels {
                    Some(kernels) => kernels.into_iter().map(own).collect(),
                    None => {
                        let callee = imported(site, &imports);
                        vec![(callee.map_or(Callee::Unknown, Callee::Elsewhere), None)]
                    }
                };
                let borrows_opt_in = opt_ins::borrows_opt_in(&code, site, &sites, &setters);
                for (callee, opted_in) in callees {
                    let (file, line) = text::place(&code, site.at);
                    facts.launches.push(ConstantLaunch {
                        file,
                        line,
                        callee,
                        block,
                        shared,
                        opted_in,
                        borrows_opt_in,
                    });
                }
            }
        }
        Ok(unregistered::check_markers(&code).and(stubs::check(&stub_text, &stubs)))
    }

    /// The launches whose guessed sizes might not fit some GPU, for some kernel of the launched
    /// name.
    fn suspects<'a>(
        &self,
        sites: &'a [Site],
        stubs: &[Stub<'_>],
        imports: &BTreeSet<&[u8]>,
    ) -> Result<Vec<Suspect<'a>>> {
        let mut suspects = Vec::new();
        if sites.is_empty() {
            return Ok(suspects);
        }
        let images = self.images()?;
        let names = Vec::from_iter(stubs.iter().map(|stub| source_name(stub.symbol)));
        for site in sites {
            let launch = Launch { opted_in: Some(0), lacks_cluster_opt_in: true, ..site.guess };
            // For some kernels, an opt-in that is too small is worse than none.
            let with_tiny_opt_in = Launch { opted_in: Some(1), ..launch };
            let might_not_fit = |&stub: &usize| {
                images.iter().enumerate().any(|(index, image)| {
                    let (kernel, arch) = (image.kernel(stubs[stub].symbol), image.kind.arch());
                    let loaded = kernel.zip(arch).map(|(kernel, arch)| {
                        LoadedKernel::new(&images, index, kernel, arch.capability)
                    });
                    loaded.is_some_and(|it| {
                        matches!(it.can_launch(&launch), Fit::Fails(_))
                            || it.takes(&launch) != Fit::Fits
                            || it.takes(&with_tiny_opt_in) != Fit::Fits
                    })
                })
            };
            let is_named =
                |&stub: &usize| site.name.as_ref().is_none_or(|it| it == unqualified(&names[stub]));
            let mut kernels = Vec::from_iter((0..stubs.len()).filter(is_named));
            if kernels.iter().any(|&stub| site.may_launch(stubs[stub].symbol)) {
                kernels.retain(|&stub| site.may_launch(stubs[stub].symbol));
            }
            kernels.retain(might_not_fit);
            let is_elsewhere = site.name.is_none() || imported(site, imports).is_some();
            let is_of_any_kernel = site.name.is_some() || launch.is_past_defaults();
            if !kernels.is_empty()
                || (is_elsewhere && is_of_any_kernel && site.guess != Launch::default())
            {
                suspects.push(Suspect { site, kernels });
            }
        }
        Ok(suspects)
    }

    /// The object's images that a listed GPU can get. Damage is reported when the output is verified.
    fn images(&self) -> Result<Vec<Image>> {
        let binary = Binary::open(self.object)?;
        let mut images = Vec::new();
        for container in binary.containers().unwrap_or_default() {
            for (index, image) in container.images().into_iter().enumerate() {
                if self.cached.job.serves_by_ptx || matches!(image.kind, ImageKind::Sass(_)) {
                    images.extend(container.open(index).map(|contents| contents.image));
                }
            }
        }
        Ok(images)
    }
}

/// The image in a `.ptx` or `.cubin` file, if it can be read.
pub(super) fn first_image(file: &Path) -> Option<Image> {
    Some(Binary::open(file).ok()?.containers().ok()?.first()?.open(0).ok()?.image)
}

fn read_markers(object: &[u8], facts: &mut HostFacts) {
    facts.unregistered_launches = unregistered::marked_launches(object);
    facts.parameters = stubs::marked_parameters(object);
}

fn undefined_symbols(object: &[u8]) -> BTreeSet<&[u8]> {
    HostObject::parse(object).iter().flat_map(HostObject::undefined_symbols).collect()
}

/// The kernel that a site launches, if the object imports a function of that name. The result is
/// the mangled symbol if only one import matches, and otherwise the bare name. With MSVC it is
/// always the name, because MSVC mangles differently from the device code.
fn imported(site: &Site, imports: &BTreeSet<&[u8]>) -> Option<String> {
    let name = site.name.as_ref()?;
    let imports = imports.iter().filter_map(|symbol| str::from_utf8(symbol).ok());
    let is_msvcs =
        |symbol: &str| symbol.trim_start_matches(['?', '$']).split('@').next() == Some(name);
    let named = imports
        .filter(|it| it.contains(name) && (is_msvcs(it) || unqualified(&source_name(it)) == name));
    let named = Vec::from_iter(named);
    match Vec::from_iter(named.iter().filter(|symbol| site.may_launch(symbol)))[..] {
        [symbol] if symbol.starts_with("_Z") => Some((*symbol).to_owned()),
        _ => named.first().map(|_| name.clone()),
    }
}
