//! Every rule about what runs where. Nothing here does I/O.
//!
//! [`load`] predicts what the driver does with one container, and is tested against what real drivers
//! did with tests/data/driver-truth. [`Program::judge`] applies it to all the containers of a file,
//! with the rules for stubs, device links, the CUDA runtime and foreign code.

mod container;
mod deployment;
mod device_link;
mod fault;
mod foreign;
#[cfg(feature = "build")]
mod kernels;
#[cfg(feature = "build")]
mod launch;
mod libraries;
mod misfit;
mod nvidia;
mod nvrtc;
mod program;
#[cfg(feature = "build")]
mod symbol;
#[cfg(test)]
mod tests;

pub(crate) use container::{
    BLIND_TO_GROUPS, Load, TAKES_LARGE_PARAMETERS, is_unproven_ptx, load, may_hide_large_parameters,
};
pub(crate) use deployment::{Deployment, JitSettings, Scope};
pub(crate) use fault::{Cause, Fault};
pub(crate) use libraries::{is_cuda_library, is_driver_library, is_listed_library, library_of};
pub(crate) use misfit::{Doubt, Misfit};
pub(crate) use nvidia::NvidiaCode;
pub(crate) use nvrtc::NvrtcOutput;
pub(crate) use program::{Choice, ContainerInfo, Judgement, Owner, Program, Verdict, Way};
#[cfg(feature = "build")]
pub(crate) use {
    launch::{Fit, Launch, LoadedKernel},
    symbol::{
        KernelPattern, demangle, instance_name, may_call, signature_hashes, source_name,
        unqualified,
    },
};
