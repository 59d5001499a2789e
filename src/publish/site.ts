import { CounterfoilError } from "../errors.js";
import { type Lock, openBucket } from "./bucket.js";
import { openFolder } from "./folder.js";
import type { Site } from "./publisher.js";

/** A folder, or s3://BUCKET/PREFIX. */
export function openSite(place: string, lock?: Lock): Site {
  if (place.startsWith("s3://")) return openBucket(place, lock);
  if (/^(s3:|[a-z][a-z\d+.-]+:\/)/i.test(place) || place === "")
    throw new CounterfoilError("usage", "a copy is in a folder, or at s3://BUCKET/PREFIX");
  if (lock) throw new CounterfoilError("usage", "Object Lock needs a bucket: s3://BUCKET/PREFIX");
  return openFolder(place);
}
