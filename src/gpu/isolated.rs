//! Asking the driver library from a child process. A broken driver can hang or crash in `cuInit`,
//! and a build must outlive that.
//!
//! The child writes a line as soon as it knows something, so what came before a hang is kept.

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use super::Gpu;
use super::library::{Driver, Fault};
use super::probe::Findings;
use crate::arch::{Capability, CudaVersion};
use crate::host::Host;

/// None if there is no such library. The driver is started even for its version alone,
/// because only that shows a stub for what it is.
pub(super) fn ask(host: &Host, names: Vec<OsString>, limit: Duration) -> Option<Findings> {
    let report = host.isolate(limit, move |out| {
        // A failed write means that the parent has stopped listening.
        let _ = write_report(&names, out);
    });
    let report = match report {
        Ok(report) => report,
        Err(cause) => {
            let problem = format!("cannot start a process to ask the driver: {cause}; try again");
            return Some(Findings::default().unsure(problem));
        }
    };
    if report.text.starts_with("absent") {
        return None;
    }
    let findings = report.text.lines().fold(Findings::default(), read_line);
    if report.text.ends_with("done\n") {
        return Some(findings);
    }
    let fate = if report.timed_out {
        format!("gave no answer within {:.0} s", limit.as_secs_f32())
    } else {
        "crashed".to_owned()
    };
    Some(findings.unsure(format!(
        "the CUDA driver library {fate}; restart the machine or reinstall the driver, or set \
         FATBIN_GPUS and FATBIN_DRIVER to skip detection"
    )))
}

fn write_report(names: &[OsString], out: &mut dyn Write) -> io::Result<()> {
    let Some(driver) = Driver::load(names) else { return writeln!(out, "absent") };
    let version = driver.version();
    if let Ok(version) = version {
        writeln!(out, "driver {version}")?;
    }
    let gpus = version.and_then(|_| driver.gpus());
    for gpu in gpus.unwrap_or_else(|fault| vec![Err(fault)]) {
        match gpu {
            Ok(gpu) => writeln!(out, "gpu {} {}", gpu.capability, gpu.name.unwrap_or_default())?,
            Err(Fault(number)) => writeln!(out, "fault {number}")?,
        }
    }
    writeln!(out, "done")
}

fn read_line(mut findings: Findings, line: &str) -> Findings {
    let mut words = line.splitn(3, ' ');
    match (words.next(), words.next().unwrap_or_default()) {
        (Some("driver"), version) => findings.driver = CudaVersion::parse(version).ok(),
        (Some("gpu"), capability) => {
            let name = words.next().filter(|name| !name.is_empty()).map(str::to_owned);
            let gpu =
                Capability::from_dotted(capability).map(|capability| Gpu { capability, name });
            findings.gpus.extend(gpu);
        }
        (Some("fault"), number) => {
            let Ok(fault) = number.parse().map(Fault) else { return findings };
            if fault == Fault::STUB {
                // A stub may give its toolkit's version, which says nothing about any driver.
                findings.driver = None;
            }
            findings.gpus_unknown |= !matches!(fault, Fault::STUB | Fault::NO_DEVICE);
            findings.problems.push(fault.to_string());
        }
        _ => {}
    }
    findings
}
