// The JSON API's objects, as far as the app reads them. /openapi.json is the full reference.

declare const OpenSeadragon: typeof import("openseadragon");

/** x and y. In image coordinates, a pixel's centre has whole values. */
type Point = number[];
/** Left, top, right and bottom. */
type Box = number[];
type Content = Node | string | false | 0 | null | undefined | Content[];

interface Attribution {
  reviewer: string;
  decided_at: string;
}

/** What a close-up of a crack's governing point shows. */
interface Evidence {
  point_xy: Point;
  edges_xy: Point[][];
  mm_per_px: number | null;
  box_xywh: number[];
  url: string;
}

/** A defect or, without `kind`, an ignored region. */
interface Region {
  region_id?: number;
  outline_xy: Point[];
  text?: string;
  kind?: string;
  condition_state?: string;
  dismisses_cracks?: boolean;
  area_px2?: number;
  area_mm2?: number | null;
}

interface Crack {
  crack_id: number;
  group: "cracks" | "doubtful" | "rejected";
  review: "" | "accepted" | "edited" | "added" | "rejected";
  type: string;
  confidence: number;
  width_kind: string;
  length_px: number;
  width_max_px: number | null;
  gauge_mm: number | null;
  note: string;
  best_view: string;
  grade: string | null;
  focus_xy: Point;
  box_xyxy: Box;
  /** An index into the legend, then x, y, x, y... */
  lines: [number, number[]][];
  words: Record<"width" | "interval" | "length" | "measured" | "typical" | "excluded", string>;
  width_decision: {
    method: "confirmed" | "caliper" | "gauge" | "exclusion";
    attribution: Attribution;
  } | null;
  grade_decision: { grade: string; reason: string; attribution: Attribution } | null;
  measured_grade: string | null;
  excluded_stretches: { points_xy: Point[] }[];
  excluded_xy: Point | null;
  is_unconfirmed: boolean;
}

interface Note {
  note_id?: number;
  kind?: string;
  text?: string;
  at_xy: Point;
}

interface PhotoRow {
  photo_id: number;
  source: string;
  cracks: number;
  doubtful: number;
  widest: string;
  status: string;
  edited: boolean;
  reviewed: boolean;
  element: string;
  unconfirmed: number;
  defects: number;
}

interface Photo {
  photo_id: number;
  source: string;
  size_hw: number[];
  scale: {
    mm_per_px: number;
    source: string;
    relative_error: number | null;
    note: string;
    homography: unknown;
    camera?: unknown;
  } | null;
  quality: { status: string };
  verdict: string;
  remarks: string[];
  legend: [string, string][];
  cracks: Crack[];
  annotations: Note[];
  crack_ids: number[];
  element: string;
  notes: string;
  defects: Region[];
  ignored_regions: Region[];
  unseen_xy: Point[][];
  row: PhotoRow;
  last_edit: number;
  can_undo: string | null;
  can_redo: string | null;
  own_scale: boolean;
  reviewed_at: string | null;
}

interface Survey {
  name: string;
  key: string;
  photos: number;
  checked: number;
  details: Record<string, string>;
  include_gps: boolean;
  standard: string;
  standards: Record<string, string>;
  suffixes: string[];
  photo_suffixes: string[];
  not_inspected: { label: string; source: string; status: string; cause: string }[];
  not_inspected_counts: Record<string, number>;
  plausible_mm_per_px: number[];
  progress: { done: number; total: number; current: string; share: number | null; problem: string };
  outputs_problem: string;
  grades: string[];
  elements: string[];
  removed_photos: number;
  removed_failures: string[][];
  unconfirmed_widths: number;
  has_logo: boolean;
}

interface Link {
  points_xy: Point[];
  length_px: number;
  length_text: string;
}

interface WidthProfile {
  unit: "mm" | "px";
  /** Each point is the distance along the line, the width, x and y. */
  lines: number[][][];
}

/** What an edit applies to, captured when the user gives it. */
interface Target {
  photoId: number;
  cracks: Crack[];
}

/** An entry of the command queue. */
interface Command {
  run: () => unknown;
  /** Names a change to the survey, such as "Reject crack 3". If it fails, the queue halts. */
  label?: string;
  /** A command with the key of the failed one replaces it and resumes the queue. */
  key?: string;
  /** Drops the typed text that the command was to store. */
  discard?: () => void;
}

/** A click, tap or hover on the image. */
interface PointerInput {
  xy: Point;
  /** The hit tolerance, in CSS pixels. */
  tolerance: number;
  shiftKey: boolean;
}

/** What lies under the pointer. `xy` is a point to ring. */
interface Hit {
  crack?: Crack;
  note?: Note;
  region?: Region;
  xy?: Point;
}

/** What the pointer does on the image. Register a tool in tools/index.js. */
interface Tool {
  shortcut: string;
  getHint: () => Content;
  onTap: (input: PointerInput) => unknown;
  /** Clears the tool's state. Called on activation, on Escape and for each new photo. */
  reset?: () => void;
  /** Resolves to false if the tool cannot be activated. */
  prepare?: () => Promise<boolean>;
  /** Whether Escape has a partial gesture to cancel. */
  isInProgress?: () => boolean;
  /** What a tap here would act on, to highlight it. */
  findHoverTarget?: (input: PointerInput) => Hit | null;
  /** Whether a drag that starts here goes to `onDrag`. Otherwise it pans. */
  acceptsDrag?: (input: PointerInput) => boolean;
  onDrag?: (start: Point, end: Point, isFinished: boolean) => void;
  /** Returns whether the tool consumed the key. */
  onKey?: (key: string) => boolean;
  /** Draws in CSS pixels. `pointerXy` is in image coordinates. */
  draw?: (context: CanvasRenderingContext2D, pointerXy: Point | null) => void;
}
