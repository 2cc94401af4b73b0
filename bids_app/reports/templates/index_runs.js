// The runs of INDEX, the columns that show them, and which of their values are outliers.
const byName = new Intl.Collator("en", { numeric: true }).compare;
const FEWEST_RUNS = 8;
const LEAST_GAP = 0.05;

function readRuns() {
  const unfinished = new Set(INDEX.unfinished);
  const runs = [];
  for (const person of Object.keys(INDEX.runs).sort(byName)) {
    if (unfinished.has(person)) continue;
    for (const row of INDEX.runs[person]) {
      const run = { person, position: runs.length, outliers: new Map() };
      FIELDS.row.forEach((field, place) => (run[field] = row[place]));
      FIELDS.figures.forEach((field, place) => (run[field] = run.figures[place]));
      run.id = `${run.name}_atlas-${run.atlas}`;
      if (run.name in INDEX.failures) run.flags = ["failed", ...run.flags];
      runs.push(run);
    }
  }
  return runs;
}

// A column's `sides` are those on which a value can be an outlier.
function numberColumns(runs) {
  const measures = new Set(runs.flatMap((run) => Object.keys(run.reliability)));
  const knee = { digits: 3, sides: ["low", "high"], logarithmic: true };
  return [
    { title: "Mean FD (mm)", value: (run) => run.mean_fd ?? run.listed_mean_fd, digits: 2, sides: ["high"], mayBeListed: true },
    { title: "Usable minutes", value: (run) => run.minutes, digits: 1, sides: ["low"] },
    { title: "Censored (%)", value: (run) => 100 * run.censored, digits: 1, sides: ["high"], leastGap: 100 * LEAST_GAP },
    { title: "Parcels with a signal (%)", value: (run) => 100 * run.covered, digits: 1, sides: ["low"] },
    ...[...measures].sort().map((measure) => (
      { title: `Split-half\u00a0r: ${measure}`, value: (run) => run.reliability[measure] ?? null, digits: 2, sides: ["low"] }
    )),
    { title: "First knee (Hz)", value: (run) => run.first_knee, ...knee },
    { title: "Second knee (Hz)", value: (run) => run.second_knee, ...knee },
  ];
}

// Linear between the nearest ranks, as NumPy and R do by default.
function quantile(sorted, share) {
  const place = share * (sorted.length - 1);
  const below = Math.floor(place);
  return sorted[below] + (place - below) * (sorted[Math.ceil(place)] - sorted[below]);
}

// Tukey's fences among the runs of one task and atlas. Where nearly all runs agree the
// interquartile range is zero, and the least gap keeps a trifle from being marked.
function markOutliers(runs, columns) {
  const groups = new Map();
  for (const run of runs) {
    const key = `${run.task}/${run.atlas}`;
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(run);
  }
  for (const group of groups.values()) {
    for (const column of columns) {
      const known = group.filter((run) => column.value(run) !== null);
      if (known.length < FEWEST_RUNS) continue;
      const values = Float64Array.from(known, (run) => (column.logarithmic ? Math.log(column.value(run)) : column.value(run)));
      const sorted = values.slice().sort();
      const [first, median, third] = [0.25, 0.5, 0.75].map((share) => quantile(sorted, share));
      const leastGap = column.leastGap ?? LEAST_GAP * (column.logarithmic ? 1 : Math.abs(median));
      const gap = Math.max(1.5 * (third - first), leastGap);
      known.forEach((run, place) => {
        const side = values[place] < first - gap ? "low" : values[place] > third + gap ? "high" : null;
        if (column.sides.includes(side)) run.outliers.set(column, side);
      });
    }
  }
}
