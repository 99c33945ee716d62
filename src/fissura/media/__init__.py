"""Photos, video and orthomosaics, as cameras and people save them."""
