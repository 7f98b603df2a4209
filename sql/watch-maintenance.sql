-- Written by coldtier: edits are overwritten.
SELECT CASE WHEN max(logged_at) < now() - INTERVAL 28800 SECOND THEN raise_error('No pass of maintain has ended in 8h, so nothing else pages. See whether its job is paused, and run `coldtier maintain --remote`. (NOT_MAINTAINED)') END AS failure
FROM (
  SELECT logged_at FROM `main`.`cold`.`metrics_refresh_log` WHERE outcome = 'maintained'
) AS passes;
