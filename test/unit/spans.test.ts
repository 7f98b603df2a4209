import fc from "fast-check";
import { expect, test } from "vitest";
import { inside, overlapping, without } from "../../src/values/spans.ts";

// The ends are letters, so a range is a set of them.
const LETTERS = [..."abcdefgh"];
const end = fc.constantFrom(null, ...LETTERS);
const range = fc.record({ from: end, to: end }).filter(({ from, to }) => !from || !to || from < to);
const lettersOf = ({ from, to }) => ["0", ...LETTERS].filter((each) => each >= (from ?? "") && each < (to ?? "~"));

test("ranges overlap, and are cut by each other, as the sets of their points are", () => {
  fc.assert(
    fc.property(range, fc.array(range), (own, others) => {
      const isShared = (letter: string) => others.flatMap(lettersOf).includes(letter);
      const meeting = others.filter((other) => lettersOf(other).some((letter) => lettersOf(own).includes(letter)));
      expect(new Set(overlapping(others)(own))).toEqual(new Set(meeting));
      expect(inside([own], others).flatMap(lettersOf)).toEqual(lettersOf(own).filter(isShared));
      expect(without([own], others).flatMap(lettersOf)).toEqual(lettersOf(own).filter((letter) => !isShared(letter)));
    }),
  );
});
