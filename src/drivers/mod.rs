//! This layer holds all that nvcache knows of compilers, in one folder for each. A driver implements
//! [`Driver`], and may build on the drivers of the programs that its compiler runs.

mod common;
mod gcc;
mod nvcc;
mod ptxas;

use crate::base::bypass::Bypass;
use crate::engine::Driver;
use crate::plan::{Compiler, Request};

pub fn choose(request: &Request) -> Result<Box<dyn Driver>, Bypass> {
    Ok(match request.compiler {
        Compiler::Nvcc => Box::new(nvcc::Nvcc::new(request)?),
        Compiler::Ptxas => Box::new(ptxas::Ptxas::new(request)),
        Compiler::Host => Box::new(gcc::Gcc::new(request)?),
    })
}
