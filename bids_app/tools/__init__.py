"""The smaller jobs: importing loose series, exporting matrices, and composite scores."""
