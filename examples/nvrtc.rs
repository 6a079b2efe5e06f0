//! This example compiles a kernel template with NVRTC through the cache, and can run the kernel.
//!
//! Usage: `nvrtc HEADER-TEXT [--launch] [NVRTC-OPTION...]`, with the toolkit's `lib` on
//! `LD_LIBRARY_PATH`. For example: `cargo run --example nvrtc -- '#define GAIN 3' -arch=sm_90`.

use std::error::Error;
use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaFunction, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::{Ptx, result, sys};
use nvcache::{Artifacts, Cache, Compilation};

const SOURCE: &CStr = cr#"#include "gain.h"
template <class T> __global__ void amplify(T* v) { v[threadIdx.x] *= GAIN; }"#;
const NAME_EXPRESSION: &CStr = c"amplify<float>";

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let header = args
        .next()
        .ok_or("usage: nvrtc HEADER-TEXT [--launch] [NVRTC-OPTION...]")?;
    let mut options: Vec<String> = args.collect();
    let should_launch = options.iter().any(|option| option == "--launch");
    options.retain(|option| option != "--launch");

    // The compilation must list everything that can change the compiler's output.
    let compilation = Compilation::new("amplify", "nvrtc", &nvrtc_version()?)
        .source(SOURCE.to_bytes())
        .header("gain.h", &header)
        .options(&options)
        .part("the name expressions", NAME_EXPRESSION.to_bytes());
    let cache = Cache::open();
    let mut origin = "cached";
    let artifacts = cache.get_or_compile(&compilation, || {
        origin = "compiled";
        compile(&CString::new(header)?, &options)
    })?;

    let cubin = artifacts.get("cubin").ok_or("the cubin is missing")?;
    let name = artifacts.get("lowered name").ok_or("the name is missing")?;
    let name = std::str::from_utf8(name)?;
    println!("{origin} {name}, {} bytes", cubin.len());
    if should_launch {
        let context = CudaContext::new(0)?;
        // If the driver refuses the cubin, discarding it makes the next run compile again.
        let module = context
            .load_module(Ptx::from_binary(cubin.to_vec()))
            .inspect_err(|_| cache.discard(&compilation))?;
        let kernel = module.load_function(name)?;
        println!("{:?}", launch(&context, &kernel)?);
    }
    Ok(())
}

fn nvrtc_version() -> Result<String, Box<dyn Error>> {
    let mut major = 0;
    let mut minor = 0;
    // SAFETY: both pointers are to live integers.
    unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result()?;
    Ok(format!("{major}.{minor}"))
}

/// Runs NVRTC, and returns all that a later hit will need: a hit has no NVRTC program to ask.
fn compile(header: &CStr, options: &[String]) -> Result<Artifacts, Box<dyn Error>> {
    // SAFETY: the calls are made in NVRTC's order, on strings that outlive them, and the buffer has
    // the size that NVRTC gave.
    unsafe {
        let mut program = ptr::null_mut();
        sys::nvrtcCreateProgram(
            &mut program,
            SOURCE.as_ptr(),
            ptr::null(),
            1,
            &header.as_ptr(),
            &c"gain.h".as_ptr(),
        )
        .result()?;
        sys::nvrtcAddNameExpression(program, NAME_EXPRESSION.as_ptr()).result()?;

        let compiled = result::compile_program(program, options);
        let log = result::get_program_log(program)?;
        let log = CStr::from_ptr(log.as_ptr()).to_string_lossy().into_owned();
        if compiled.is_err() {
            return Err(log.into());
        }

        let mut size = 0;
        sys::nvrtcGetCUBINSize(program, &mut size).result()?;
        let mut cubin = vec![0_u8; size];
        sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast::<c_char>()).result()?;
        let mut lowered = ptr::null();
        sys::nvrtcGetLoweredName(program, NAME_EXPRESSION.as_ptr(), &mut lowered).result()?;

        let artifacts = Artifacts::new()
            .with("cubin", cubin)
            .with("lowered name", CStr::from_ptr(lowered).to_bytes())
            .with("log", log);
        result::destroy_program(program)?;
        Ok(artifacts)
    }
}

/// Runs the kernel on two numbers, and returns what it made of them.
fn launch(context: &Arc<CudaContext>, kernel: &CudaFunction) -> Result<Vec<f32>, Box<dyn Error>> {
    let stream = context.default_stream();
    let mut values = stream.clone_htod(&[1.0_f32, 2.0])?;
    let shape = LaunchConfig {
        grid_dim: (1, 1, 1),
        block_dim: (2, 1, 1),
        shared_mem_bytes: 0,
    };
    // SAFETY: the kernel takes one array of floats, and touches an element for each thread.
    unsafe { stream.launch_builder(kernel).arg(&mut values).launch(shape) }?;
    Ok(stream.clone_dtoh(&values)?)
}
