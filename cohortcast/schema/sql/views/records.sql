SELECT * EXCLUDE (marker_values), unnest(coalesce(
    list_transform(map_entries(marker_values), lambda entry: {'marker': entry.key, 'marker_value': entry.value}), [NULL]
), recursive := true)
FROM stored_records
