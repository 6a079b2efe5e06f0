//! This file names the shortcuts, and reads the setting that turns them on and off. What each one
//! does, and why it is sound, stands with its code under `drivers`.

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Shortcut {
    LineNumbers,
    SplitHostCompile,
    PredictModuleId,
    LateModuleId,
    SwapModuleId,
    DeviceFingerprint,
    ParsedHeaders,
    PrecompiledHeaders,
    PredictStub,
}

/// The value of the setting `shortcuts`.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub struct Switches {
    level: Level,
    /// One bit for each shortcut that was turned off by its name.
    excluded: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Debug)]
enum Level {
    /// Each shortcut is taken where it is sound and pays.
    #[default]
    Auto,
    /// Each is taken wherever it is sound.
    Always,
    Off,
}

impl Shortcut {
    pub const ALL: [Self; 9] = [
        Self::LineNumbers,
        Self::SplitHostCompile,
        Self::PredictModuleId,
        Self::LateModuleId,
        Self::SwapModuleId,
        Self::DeviceFingerprint,
        Self::ParsedHeaders,
        Self::PrecompiledHeaders,
        Self::PredictStub,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::LineNumbers => "line-numbers",
            Self::SplitHostCompile => "split-host-compile",
            Self::PredictModuleId => "predict-module-id",
            Self::LateModuleId => "late-module-id",
            Self::SwapModuleId => "swap-module-id",
            Self::DeviceFingerprint => "device-fingerprint",
            Self::ParsedHeaders => "parsed-headers",
            Self::PrecompiledHeaders => "precompiled-headers",
            Self::PredictStub => "predict-stub",
        }
    }

    /// The others only make a run quicker or earlier, and their results are stored as those of a plain run.
    fn changes_what_is_stored(self) -> bool {
        !matches!(
            self,
            Self::ParsedHeaders | Self::PrecompiledHeaders | Self::PredictStub
        )
    }

    fn bit(self) -> u32 {
        1 << self as u32
    }
}

impl Switches {
    pub const OFF: Self = Self {
        level: Level::Off,
        excluded: 0,
    };

    /// Reads `auto`, `always`, `off` and `-NAME`, joined by commas. The last level counts.
    pub fn parse(text: &str) -> Option<Self> {
        let mut switches = Self::default();
        for item in text.to_lowercase().replace('_', "-").split(',') {
            match item.trim() {
                "" => {}
                "auto" => switches.level = Level::Auto,
                "always" => switches.level = Level::Always,
                "off" => switches.level = Level::Off,
                other => {
                    let name = other.strip_prefix('-')?;
                    let mut all = Shortcut::ALL.into_iter();
                    switches.excluded |= all.find(|known| known.name() == name)?.bit();
                }
            }
        }
        Some(switches)
    }

    /// What [`Self::parse`] accepts, for a message.
    pub fn expected() -> String {
        let names = Shortcut::ALL.map(|shortcut| format!("-{}", shortcut.name()));
        format!("a list of auto, always, off, {}", names.join(", "))
    }

    pub fn is_on(self, shortcut: Shortcut) -> bool {
        self.level != Level::Off && self.excluded & shortcut.bit() == 0
    }

    pub fn any_is_on(self) -> bool {
        Shortcut::ALL
            .into_iter()
            .any(|shortcut| self.is_on(shortcut))
    }

    /// Whether shortcuts are taken even where they do not pay.
    pub fn are_forced(self) -> bool {
        self.level == Level::Always
    }

    /// The shortcuts that are off and that matter to a record, as the setting would list them.
    pub fn turned_off(self) -> Option<String> {
        let is_off = |it: &Shortcut| !self.is_on(*it) && it.changes_what_is_stored();
        let off = Shortcut::ALL.into_iter().filter(is_off);
        let names: Vec<_> = off.map(|it| format!("-{}", it.name())).collect();
        (!names.is_empty()).then(|| names.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_and_names_combine() {
        let switches = Switches::parse(" Always, -line_numbers,").unwrap();
        assert!(switches.are_forced() && switches.is_on(Shortcut::SwapModuleId));
        assert_eq!(switches.turned_off().unwrap(), "-line-numbers");
        assert_eq!(Switches::parse("auto").unwrap().turned_off(), None);
        assert!(!Switches::parse("off").unwrap().any_is_on());
        for mistake in ["line-numbers", "-lines", "never", "auto off"] {
            assert_eq!(Switches::parse(mistake), None, "{mistake}");
        }
    }

    #[test]
    fn the_manual_describes_every_shortcut() {
        let manual = include_str!("../../docs/configuration.md");
        for shortcut in Shortcut::ALL {
            assert!(
                manual.contains(&format!("| `{}` |", shortcut.name())),
                "{shortcut:?}"
            );
        }
    }
}
