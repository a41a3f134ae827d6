/* Writes Fashion-MNIST's images as CSV, each after its label: idx_to_csv LABELS.gz IMAGES.gz */
#include <stdio.h>
#include <zlib.h>

enum {
    PIXELS = 784,
    LABELS_HEADER = 8,
    IMAGES_HEADER = 16
};

int main(int argc, char **argv)
{
    gzFile labels = argc == 3 ? gzopen(argv[1], "rb") : NULL, images = labels ? gzopen(argv[2], "rb") : NULL;
    if (!images || gzseek(labels, LABELS_HEADER, SEEK_SET) < 0 || gzseek(images, IMAGES_HEADER, SEEK_SET) < 0) {
        fputs("idx_to_csv: cannot read the labels and the images; `make deps` installs Fashion-MNIST\n", stderr);
        return 1;
    }
    char fields[256][8];
    for (int value = 0; value < 256; value++)
        snprintf(fields[value], sizeof *fields, ",%d", value);
    unsigned char image[PIXELS];
    int label;
    while ((label = gzgetc(labels)) >= 0 && gzread(images, image, PIXELS) == PIXELS) {
        printf("%d", label);
        for (int i = 0; i < PIXELS; i++)
            fputs_unlocked(fields[image[i]], stdout);
        putchar('\n');
    }
    if (label >= 0 || gzclose(labels) || gzclose(images) || fclose(stdout)) {
        fputs("idx_to_csv: the input is cut short, or the output could not be written\n", stderr);
        return 1;
    }
    return 0;
}
