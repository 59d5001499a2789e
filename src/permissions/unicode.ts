/** Normalising takes quadratic time in a run of combining marks. The lookbehind keeps this search linear. */
const LONG_RUN = /(?<!\p{M})\p{M}{1025}/u;

export function isNormalisable(text: string): boolean {
  return !LONG_RUN.test(text);
}

/** The form in which deny and ask rules compare text. Text that is not normalisable stays as it is. */
export function nfc(text: string): string {
  return isNormalisable(text) ? text.normalize("NFC") : text;
}
