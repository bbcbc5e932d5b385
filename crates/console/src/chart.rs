//! Charts over time, as SVG. The plot stretches to any width, so its labels are text around it.

use std::fmt::Write;

use askama::Template;
use askama::filters::HtmlSafe;
use toolyard_store::{Slot, Window};

use crate::show::Time;

/// A slot's width in the plot, whose height is 100.
const STEP: usize = 10;

#[derive(Template)]
#[template(path = "chart.html")]
pub(crate) struct Chart {
    title: String,
    width: usize,
    series: Vec<Drawn>,
    /// From the top down.
    levels: [String; 3],
    times: Vec<Time>,
    readings: Vec<Reading>,
}

impl HtmlSafe for Chart {}

pub(crate) struct Series {
    pub(crate) name: &'static str,
    /// One of the style sheet's `series-` colours.
    pub(crate) colour: &'static str,
    pub(crate) value: fn(&Slot) -> Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    /// Counts, stacked.
    Bars,
    /// Milliseconds.
    Lines,
}

struct Drawn {
    name: &'static str,
    colour: &'static str,
    class: &'static str,
    path: String,
    /// A line's values that have no neighbour.
    dots: String,
}

/// What the pointer shows over one slot.
struct Reading {
    x: usize,
    at: String,
    text: String,
}

impl Chart {
    pub(crate) fn new(
        title: String,
        shape: Shape,
        window: Window,
        slots: &[Slot],
        series: &[Series],
    ) -> Chart {
        let height = |slot: &Slot| {
            let values = series.iter().filter_map(|series| (series.value)(slot));
            if shape == Shape::Bars { values.sum() } else { values.fold(0.0, f64::max) }
        };
        let top = 2.0 * round_up(slots.iter().map(height).fold(2.0, f64::max) / 2.0);
        let mut floors = vec![0.0; slots.len()];
        let draw = |series: &Series| {
            let heights = slots.iter().map(|slot| (series.value)(slot).map(|value| 100.0 * value / top));
            let (class, (path, dots)) = match shape {
                Shape::Bars => ("bars", (bars(heights, &mut floors), String::new())),
                Shape::Lines => ("line", line(heights)),
            };
            Drawn { name: series.name, colour: series.colour, class, path, dots }
        };
        let read = |(place, slot): (usize, &Slot)| {
            let part =
                |series: &Series| Some(format!("{} {}", shape.exactly((series.value)(slot)?), series.name));
            let parts: Vec<_> = series.iter().filter_map(part).collect();
            let text = if parts.is_empty() { "no calls".to_owned() } else { parts.join(", ") };
            Reading { x: place * STEP, at: slot.start.to_string(), text }
        };
        let style = if matches!(window, Window::Hour | Window::Day) { "clock" } else { "day" };
        let marked =
            [0, slots.len() / 3, slots.len() * 2 / 3].into_iter().filter_map(|place| slots.get(place));
        Chart {
            title,
            width: slots.len() * STEP,
            series: series.iter().map(draw).collect(),
            levels: [top, top / 2.0, 0.0].map(|level| shape.roughly(level)),
            times: marked.map(|slot| Time::styled(slot.start, style)).collect(),
            readings: slots.iter().enumerate().map(read).collect(),
        }
    }
}

impl Shape {
    fn exactly(self, value: f64) -> String {
        match self {
            Shape::Bars => crate::show::count(value as u64),
            Shape::Lines => crate::show::duration(std::time::Duration::try_from_secs_f64(value / 1e3).ok()),
        }
    }

    /// For a round number.
    fn roughly(self, value: f64) -> String {
        match self {
            _ if value == 0.0 => "0".to_owned(),
            Shape::Bars if value >= 1e6 => format!("{}M", value / 1e6),
            Shape::Bars if value >= 1e3 => format!("{}k", value / 1e3),
            Shape::Bars => value.to_string(),
            Shape::Lines if value >= 1e3 => format!("{} s", value / 1e3),
            Shape::Lines => format!("{value} ms"),
        }
    }
}

/// The next round whole number. `value` is at least 1.
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powi(value.log10() as i32);
    let steps = [1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0].map(|step| step * power);
    steps.into_iter().find(|step| *step >= value && step.fract() == 0.0).unwrap_or(10.0 * power)
}

/// Stands each bar on its floor, and raises that. A single call among thousands still shows.
fn bars(heights: impl Iterator<Item = Option<f64>>, floors: &mut [f64]) -> String {
    let mut path = String::new();
    for (place, (height, floor)) in heights.zip(floors).enumerate() {
        if let Some(height) = height.filter(|height| *height > 0.0).map(|height| height.max(1.0)) {
            let _ = write!(path, "M{} {:.1}v-{height:.1}h7.5v{height:.1}z", place * STEP + 1, 100.0 - *floor);
            *floor += height;
        }
    }
    path
}

/// A line that is broken where there is no value, and a dot for each value that stands alone.
fn line(heights: impl Iterator<Item = Option<f64>>) -> (String, String) {
    let point = |(place, height): (usize, Option<f64>)| {
        height.map(|height| format!("{} {:.1}", place * STEP + STEP / 2, 100.0 - height))
    };
    let points: Vec<_> = heights.enumerate().map(point).collect();
    let (mut path, mut dots) = (String::new(), String::new());
    for stretch in points.split(Option::is_none) {
        let _ = match &stretch.iter().flatten().map(String::as_str).collect::<Vec<_>>()[..] {
            [] => Ok(()),
            [alone] => write!(dots, "M{alone}h0"),
            several => write!(path, "M{}", several.join("L")),
        };
    }
    (path, dots)
}
