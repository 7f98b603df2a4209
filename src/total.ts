export const total = <T>(items: readonly T[], amount: (item: T) => number | undefined) =>
  items.reduce((sum, item) => sum + (amount(item) ?? 0), 0);
