//! These methods read the journal, to learn what nvcache did for a call.

use std::fs;
use std::ops::Range;

use serde_json::Value;

use super::project::Project;

/// Checks that a call was a direct hit, or else a hit on its record after asking the compiler.
#[track_caller]
pub fn assert_ran_no_stage(call: &Value) {
    let has_no_stages = call["stages"].as_array().unwrap().is_empty();
    assert!(
        call["direct"] == true || (call["outcome"] == "hit" && has_no_stages),
        "{call}"
    );
}

impl Project {
    /// Every call so far, oldest first.
    pub fn calls(&self) -> Vec<Value> {
        let journal = fs::read(self.cache.join("v1/journal.jsonl")).unwrap_or_default();
        // Some tests overwrite the journal with noise.
        let lines = journal.split(|&byte| byte == b'\n');
        let mut calls: Vec<Value> = Vec::new();
        for line in lines.filter(|line| line.starts_with(b"{")) {
            let call: Value = serde_json::from_slice(line).unwrap();
            if call["is_correction"] == true {
                calls.retain(|earlier| earlier["start"] != call["start"]);
            }
            calls.push(call);
        }
        calls
    }

    #[track_caller]
    pub fn last_call(&self) -> Value {
        self.calls().pop().expect("no call has reached the cache")
    }

    /// The stages of the last call, which must not have been bypassed.
    #[track_caller]
    pub fn stages(&self) -> Vec<Value> {
        let call = self.last_call();
        assert_ne!(call["outcome"], "bypassed", "{call}");
        call["stages"].as_array().unwrap().clone()
    }

    /// The compilers that the last call ran, here or remotely, sorted.
    #[track_caller]
    pub fn ran(&self) -> Vec<String> {
        self.tools_with_outcome(&["miss", "remote"])
    }

    /// The compilers whose results the last call took from the cache, sorted.
    #[track_caller]
    pub fn reused(&self) -> Vec<String> {
        let mut tools = self.tools_with_outcome(&["hit"]);
        // Other tools have an entry only if they happened to be slow.
        tools.retain(|tool| ["cicc", "cudafe++", "host compile", "ptxas"].contains(&tool.as_str()));
        tools
    }

    /// The tools that the last call ran with their headers parsed already, sorted.
    #[track_caller]
    pub fn spared(&self) -> Vec<String> {
        let mut stages = self.stages();
        stages.retain(|stage| stage["had_parsed_headers"] == true);
        let name = |stage: &Value| stage["tool"].as_str().unwrap().to_owned();
        let mut tools = Vec::from_iter(stages.iter().map(name));
        tools.sort();
        tools
    }

    #[track_caller]
    fn tools_with_outcome(&self, outcomes: &[&str]) -> Vec<String> {
        let mut tools = Vec::new();
        for stage in self.stages() {
            if outcomes.contains(&stage["outcome"].as_str().unwrap()) {
                tools.push(stage["tool"].as_str().unwrap().to_owned());
            }
        }
        tools.sort();
        tools
    }

    /// When each stage that the last call did not reuse was running, by tool, earliest first.
    #[track_caller]
    pub fn running_times(&self) -> Vec<(String, Range<u64>)> {
        let mut times = Vec::new();
        for stage in self.stages() {
            if stage["outcome"] != "hit" {
                let start = stage["start"].as_u64().unwrap();
                let end = start + stage["micros"].as_u64().unwrap();
                times.push((stage["tool"].as_str().unwrap().to_owned(), start..end));
            }
        }
        times.sort_by_key(|(_, time)| time.start);
        times
    }

    #[track_caller]
    pub fn assert_outcome(&self, outcome: &str) {
        let call = self.last_call();
        assert_eq!(call["outcome"], outcome, "{call}");
    }

    #[track_caller]
    pub fn assert_direct_hit(&self) {
        let call = self.last_call();
        assert_eq!(call["direct"], true, "{call}");
    }

    #[track_caller]
    pub fn assert_bypassed(&self, reason: &str) {
        let call = self.last_call();
        assert_eq!(call["bypass_reason"], reason, "{call}");
    }
}
