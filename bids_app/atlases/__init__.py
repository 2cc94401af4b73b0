"""Atlases, built in or from files: their parcels, geometry, anatomy and template spaces."""
