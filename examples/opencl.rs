//! Caches an OpenCL program binary for the first device, loads it and runs it.
//!
//! Usage: `opencl BUILD-OPTIONS`. For example: `cargo run --example opencl -- -DGAIN=3`.

use std::error::Error;

use nvcache::{Artifacts, Cache, Compilation};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_WRITE_ONLY};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

const SOURCE: &str =
    "kernel void ramp(global int* v) { v[get_global_id(0)] = get_global_id(0) * GAIN; }";

fn main() -> Result<(), Box<dyn Error>> {
    let options = std::env::args()
        .nth(1)
        .ok_or("usage: opencl BUILD-OPTIONS")?;
    let device = Device::new(
        *get_all_devices(CL_DEVICE_TYPE_ALL)?
            .first()
            .ok_or("there is no OpenCL device")?,
    );
    let context = Context::from_device(&device)?;

    let compilation = Compilation::new("ramp", &device.vendor()?, &device.version()?)
        .target(&device.name()?)
        .driver(&device.driver_version()?)
        .source(SOURCE)
        .options([&options]);
    let (cache, mut origin) = (Cache::open(), "cached");
    let artifacts = cache.get_or_compile(&compilation, || -> Result<_, Box<dyn Error>> {
        origin = "compiled";
        let binaries =
            Program::create_and_build_from_source(&context, SOURCE, &options)?.get_binaries()?;
        Ok(Artifacts::new().with("binary", binaries.concat()))
    })?;
    let binary = artifacts.get("binary").ok_or("the binary is missing")?;
    let program = Program::create_and_build_from_binary(&context, &[binary], &options)
        .inspect_err(|_| cache.discard(&compilation))?;

    let (kernel, queue, mut values) = (
        Kernel::create(&program, "ramp")?,
        CommandQueue::create_default(&context, 0)?,
        [0_i32; 3],
    );
    // SAFETY: the kernel takes one buffer of integers, which has an element for each work item.
    unsafe {
        let buffer = Buffer::<i32>::create(
            &context,
            CL_MEM_WRITE_ONLY,
            values.len(),
            std::ptr::null_mut(),
        )?;
        ExecuteKernel::new(&kernel)
            .set_arg(&buffer)
            .set_global_work_size(values.len())
            .enqueue_nd_range(&queue)?;
        queue.enqueue_read_buffer(&buffer, CL_BLOCKING, 0, &mut values, &[])?;
    }
    println!("{origin} {values:?}");
    Ok(())
}
