const PATHS = {
  good: "M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0M8 12.4l2.8 2.8L16 9.4",
  warn: "M12 3.5 2.5 20h19zM12 10v4.5M12 17.2v.1",
  bad: "M8.3 3h7.4L21 8.3v7.4L15.7 21H8.3L3 15.7V8.3zM9 9l6 6M15 9l-6 6",
  plain: "M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0M8.5 12h7",
  logo: "M5 3h14v18l-3.5-2-3.5 2-3.5-2L5 21zM8.5 10.5l2.5 2.5 4.5-5",
  file: "M6 3h8l5 5v13H6zM14 3v5h5",
  key: "M13 8a4 4 0 1 1 8 0 4 4 0 0 1-8 0M14 11l-10 10M7 18l2.5 2.5M10 15l2 2",
  empty: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 2.5h5L16 13h5",
};

/** Each has an icon too, so that colour alone never carries a verdict. */
export type Tone = "good" | "warn" | "bad" | "plain";

export function Icon({ name }: { name: keyof typeof PATHS }) {
  return (
    <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
