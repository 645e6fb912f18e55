/* Names the bounds of the build ID, which is part of every key of the disk cache. */
HIDDEN(llvmjitBuildIdStart = ADDR(.note.gnu.build-id));
HIDDEN(llvmjitBuildIdEnd = ADDR(.note.gnu.build-id) + SIZEOF(.note.gnu.build-id));
