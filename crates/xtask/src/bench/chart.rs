//! The picture in docs/performance.md: CPU per call as a multiple of nginx's.

use std::fmt::Write;

use super::Row;

const LEFT: f64 = 430.0;
const WIDTH: f64 = 860.0;
const ROW: usize = 38;
const TOP: usize = 56;
const ERAS: [(&str, &str); 2] = [("legacy", "#2f6fde"), ("modern", "#e08a1e")];

/// `scenarios` have the columns of a comparison with nginx. Other gateways' rows are left out.
pub(super) fn draw(scenarios: &[(&str, Vec<Row>)]) -> String {
    let ratio = |rows: &[Row], era: &str| rows.iter().find(|row| row[0] == era)?[1].parse::<f64>().ok();
    let ratios = scenarios.iter().flat_map(|(_, rows)| ERAS.map(|(era, _)| ratio(rows, era))).flatten();
    let unit = (WIDTH - LEFT - 50.0) / ratios.fold(1.0, f64::max);
    let height = TOP + ROW * scenarios.len() + 24;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' font-family='sans-serif' font-size='12' \
         fill='#222'>\n<rect width='100%' height='100%' fill='#fff'/>\n\
         <text x='16' y='26' font-size='15' font-weight='bold'>CPU per call, as a multiple of nginx's</text>\n"
    );
    let mut add = |element: String| _ = writeln!(svg, "{element}");
    for (at, (era, colour)) in ERAS.into_iter().enumerate() {
        let x = LEFT + 120.0 * at as f64;
        add(format!("<rect x='{x}' y='16' width='12' height='12' fill='{colour}'/>"));
        add(format!("<text x='{}' y='26'>{era} client</text>", x + 18.0));
    }
    for (index, (name, rows)) in scenarios.iter().enumerate() {
        let top = TOP + ROW * index;
        add(format!("<text x='{}' y='{}' text-anchor='end'>{name}</text>", LEFT - 10.0, top + 18));
        for (at, (era, colour)) in ERAS.into_iter().enumerate() {
            let Some(ratio) = ratio(rows, era) else { continue };
            let (y, length) = (top + 14 * at, ratio * unit);
            add(format!("<rect x='{LEFT}' y='{y}' width='{length:.0}' height='13' fill='{colour}'/>"));
            add(format!("<text x='{:.0}' y='{}'>{ratio:.2}</text>", LEFT + length + 5.0, y + 11));
        }
    }
    let (nginx, bottom) = (LEFT + unit, height - 24);
    add(format!("<path d='M{nginx:.0} {}V{bottom}' stroke='#222' stroke-dasharray='3 3'/>", TOP - 8));
    add(format!("<text x='{nginx:.0}' y='{}' text-anchor='middle'>nginx</text>", bottom + 14));
    svg + "</svg>\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_are_as_long_as_their_ratios() {
        let row = |era: &str, ratio: &str| vec![era.to_owned(), ratio.to_owned()];
        let rows =
            vec![row("legacy", "2.00"), row("legacy, the other gateway", "90.00"), row("modern", "0.50")];
        let svg = draw(&[("Work", rows)]);
        assert!(svg.contains("width='380'") && svg.contains("width='95'") && !svg.contains("90.00"), "{svg}");
    }
}
