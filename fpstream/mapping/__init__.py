"""From a survey to a calibrated, validated map."""
