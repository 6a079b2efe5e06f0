//! These changes let a disk or a resource run short for one call.
//!
//! Each source holds a new number, so that the tools have to run. A tool can feel a small disk only
//! if no earlier tool needs more room, so some sources are made to be large at one stage.

use super::super::facts::Fact::{self, *};
use super::super::facts::Shortage::*;
use super::super::facts::{ANY_CALL, Change, Job};
use super::super::kinds::Kind;

const NEW_NUMBER: Fact = Value("{serial}");

pub const CHANGES: &[Change] = &[
    Change {
        name: "full scratch disk",
        kinds: &[Kind::Disks],
        always: &[NEW_NUMBER],
        states: &[&[Short(Scratch)]],
        ..ANY_CALL
    },
    Change {
        name: "full scratch disk in a front end",
        kinds: &[Kind::Disks],
        jobs: &[Job::CudaObject],
        always: &[NEW_NUMBER],
        states: &[
            &[
                LongTable,
                Short(ScratchAround(&[
                    ".cpp1.ii",
                    ".ptx",
                    ".gpu",
                    ".cudafe1.c",
                    ".stub.c",
                    ".module_id",
                ])),
            ],
            &[Short(ScratchAround(&[
                ".cpp4.ii",
                ".cudafe1.cpp",
                ".module_id",
            ]))],
        ],
        ..ANY_CALL
    },
    Change {
        name: "full scratch disk in ptxas or fatbinary",
        kinds: &[Kind::Disks],
        jobs: &[Job::Fatbin],
        always: &[
            NEW_NUMBER,
            Flags("-Xfatbin -compress=false"),
            Code("__device__ int mostly_zero[500000] = {1};"),
        ],
        states: &[
            &[Short(ScratchAround(&[".ptx", ".cubin", "a.out"]))],
            &[Short(ScratchAround(&[".ptx", ".cubin"]))],
        ],
        ..ANY_CALL
    },
    Change {
        name: "full cache disk",
        kinds: &[Kind::Disks],
        always: &[NEW_NUMBER],
        states: &[&[Short(CacheDisk)]],
        ..ANY_CALL
    },
    Change {
        name: "resource limits",
        kinds: &[Kind::Limits],
        always: &[NEW_NUMBER],
        states: &[
            &[Short(Limit("--fsize", 100, 4 << 20))],
            &[Short(FailingWrites(4 << 20))],
            &[Short(Limit("--nofile", 8, 64))],
            &[Short(Limit("--as", 64 << 20, 4 << 30))],
            &[Short(Limit("--stack", 256 << 10, 8 << 20))],
        ],
        ..ANY_CALL
    },
];
